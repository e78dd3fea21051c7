"""The images of helper containers, of the seal's gateway and of box.docker, and questions to a program in an image."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from pibox.core.errors import BadInput, NeedsApproval, StepFailed
from pibox.core.files import write_atomically
from pibox.core.inputs import digest_of
from pibox.core.paths import cache_folder
from pibox.image import bootstrap, node
from pibox.image.base import Base, make_usable, obtain_base
from pibox.image.builder import built, one_build_of
from pibox.image.node import node_context
from pibox.image.recipe import Context, context_digest, docker_context, gateway_context, tools_context
from pibox.project import last_use
from pibox.project.approved import ApprovedProject
from pibox.project.config.schema import DEFAULT_BASE
from pibox.project.lock.npmrc import Npmrc
from pibox.project.lock.pair import LockPair
from pibox.system.engine import Engine, owned
from pibox.system.engine.spec import ContainerSpec

# Goes before a command, which then finds the Node that pi uses, and not one from [tools].
WITH_PIS_NODE = f'PATH="{node.FOLDER}/bin:$(echo "$PATH" | sed s,/opt/pibox/tools-bin:,,)"'
# The releases that have a new enough nginx with its Lua module, or Podman.
OLDEST = {kind: {"debian": 12, "ubuntu": 24} for kind in ("keys", "gateway", "meter")}
OLDEST["docker"] = {"debian": 13, "ubuntu": 25}
# A gateway has only what it needs: squid if the box is sealed, and Lua if it has a cap.
CONTEXTS: dict[str, Callable[[ApprovedProject, Base], Context]] = {
    "tools": tools_context,
    "npm": partial(tools_context, template="npm.Dockerfile.j2"),
    "keys": partial(gateway_context, with_squid=False),
    "gateway": gateway_context,
    "docker": docker_context,
    "meter": partial(gateway_context, with_meter=True),
}


def ask(engine: Engine, image_id: str, script: str) -> str:
    """Returns what the shell script prints, in a container with no network. An empty answer is not kept."""
    file = cache_folder() / "answers" / digest_of(image_id, script)
    with suppress(FileNotFoundError):
        return file.read_text("utf-8")
    command = ["-c", f'export HOME="$(mktemp -d)" && cd || exit\n{script}']
    asking = ContainerSpec(image_id, command, entrypoint="/bin/sh", extra=["--no-healthcheck"])
    if answer := owned.one_off(engine, "question", asking).run().text:
        write_atomically(file, answer.encode())
    return answer


def tools_tag(project: ApprovedProject, base: Base, kind: str = "tools") -> str:
    return f"pibox:{kind}-{context_digest(CONTEXTS[kind](project, base), base.identity)}"


def tools_image(project: ApprovedProject, base: Base | None = None, kind: str = "tools") -> str:
    base = base or trusted_base(project, kind)
    with one_build_of(project.machine, tag := tools_tag(project, base, kind)):
        if not project.engine.api.image(tag):
            lacks_node = not make_usable(project.engine, base)
            node = node_context(project.engine, is_needed=lacks_node and kind in ("tools", "npm"))
            with built(project, {**CONTEXTS[kind](project, base), **node}, Npmrc("", "")) as candidate:
                project.engine.api.tag(candidate, tag)
    return tag


def trusted_bases(project: ApprovedProject) -> list[str]:
    """Returns the bases that a helper may have. It can do more than the box, so the workspace has no say in that."""
    return [*filter(None, [project.users_base, project.helper_base]), DEFAULT_BASE, bootstrap.NAME]


def trusted_base(project: ApprovedProject, kind: str = "tools") -> Base:
    try:
        base = _first_trusted(project, OLDEST.get(kind, {}))
        if base.pinned and not (
            project.engine.api.image(base.reference) or project.engine.api.image(tools_tag(project, base, kind))
        ):
            make_usable(project.engine, base)
    except StepFailed as error:
        if project.own_image in trusted_bases(project):
            raise
        last_use.note(project.workspace, helper_base=project.own_image)
        message = f"pibox's own helper containers have no base. {error.message}"
        hint = f"To let pibox use {project.own_image} for them instead, run: pibox trust"
        raise NeedsApproval("not-approved", message, hint) from None
    return base


def _first_trusted(project: ApprovedProject, oldest: dict[str, int]) -> Base:
    pin = None
    with suppress(BadInput):  # undo and backup work with a broken lock too
        pin = LockPair(project).base
    for name in filter(None, [project.helper_base, project.users_base]):
        base = obtain_base(project.engine, name, pin)
        if not (oldest and _is_too_old(project.engine, base, oldest)):
            return base
    if (
        project.base != DEFAULT_BASE
        and not project.engine.api.image(DEFAULT_BASE)
        and project.engine.api.image(bootstrap.NAME)
    ):
        return obtain_base(project.engine, bootstrap.NAME, None)
    return obtain_base(project.engine, DEFAULT_BASE, pin)


def _is_too_old(engine: Engine, base: Base, oldest: dict[str, int]) -> bool:
    if not engine.api.image(base.reference):
        make_usable(engine, base)
    image = engine.api.image(base.reference)
    release = ask(engine, image.id, '. /etc/os-release; echo "$ID ${VERSION_ID%%.*}"').split() if image else []
    return len(release) == 2 and release[1].isdecimal() and int(release[1]) < oldest.get(release[0], 0)
