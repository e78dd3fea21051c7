"""The image of helper containers: the system packages and pibox's own code, without pi."""

from pibox import engine
from pibox.config.project import Project
from pibox.image.base import Base, make_usable, obtain_base
from pibox.image.builder import one_build_of, run_build
from pibox.image.recipe import digest_of, tools_context
from pibox.lock.npmrc import Npmrc
from pibox.lock.pair import Pair


def tools_tag(project: Project, base: Base) -> str:
    return f"pibox:tools-{digest_of(tools_context(project, base), base.identity)}"


def tools_image(project: Project, base: Base | None = None) -> str:
    base = base or obtain_base(project.base, Pair(project).base)
    with one_build_of(tag := tools_tag(project, base)):
        if not engine.inspect("image", tag):
            make_usable(base)
            engine.docker("tag", run_build(project, tools_context(project, base), Npmrc("", "")), tag)
    return tag
