"""The image of helper containers: the system packages and pibox's own code, without pi."""

from pibox import engine
from pibox.config.project import Project
from pibox.image.base import Base, make_usable, obtain_base
from pibox.image.builder import run_build
from pibox.image.recipe import digest_of, tools_context
from pibox.lock.npmrc import Npmrc
from pibox.lock.pair import Pair


def tools_image(project: Project, base: Base | None = None) -> str:
    if base is None:
        base = obtain_base(project.base, Pair(project).base)
    context = tools_context(project, base)
    tag = f"pibox:tools-{digest_of(context, base.identity)}"
    if not engine.inspect("image", tag):
        make_usable(base)
        engine.docker("tag", run_build(project, context, Npmrc("", "")), tag)
    return tag
