"""The images of helper containers and of the seal's gateway. Neither has pi."""

from collections.abc import Callable
from functools import partial

from pibox.image.base import Base, make_usable, obtain_base
from pibox.image.builder import built, one_build_of
from pibox.image.node import node_context
from pibox.image.recipe import Context, digest_of, gateway_context, tools_context
from pibox.project.approved import ApprovedProject
from pibox.project.lock.npmrc import Npmrc
from pibox.project.lock.pair import LockPair
from pibox.system.engine import docker_api

# The meter has an image of its own, because some bases have no Lua for nginx.
CONTEXTS: dict[str, Callable[[ApprovedProject, Base], Context]] = {
    "tools": tools_context,
    "gateway": gateway_context,
    "meter": partial(gateway_context, with_meter=True),
}


def tools_tag(project: ApprovedProject, base: Base, kind: str = "tools") -> str:
    return f"pibox:{kind}-{digest_of(CONTEXTS[kind](project, base), base.identity)}"


def tools_image(project: ApprovedProject, base: Base | None = None, kind: str = "tools") -> str:
    base = base or obtain_base(project.base, LockPair(project).base)
    with one_build_of(tag := tools_tag(project, base, kind)):
        if not docker_api.image(tag):
            node = node_context(is_needed=not make_usable(base) and kind == "tools")
            with built(project, {**CONTEXTS[kind](project, base), **node}, Npmrc("", "")) as candidate:
                docker_api.tag(candidate, tag)
    return tag
