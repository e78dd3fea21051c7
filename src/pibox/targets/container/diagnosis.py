"""Doctor's findings about what a box needs: the engine, its builder, the disk, the base image and SSH."""

import socket
from collections.abc import Iterator
from functools import partial

from pibox.core import process
from pibox.core.advice import advise
from pibox.image import bootstrap
from pibox.image.base import known_base, make_usable
from pibox.image.builder import buildx_hint, has_buildkit
from pibox.project.approved import ApprovedProject
from pibox.project.config.entries import Destination
from pibox.project.lock.npmrc import read_npmrc
from pibox.project.lock.pair import LockPair
from pibox.project.workspace import Workspace
from pibox.system import machine
from pibox.system.engine import Engine
from pibox.system.machine.facts import gather_facts
from pibox.targets.box.seal import keys_of, outer_proxy_of
from pibox.targets.container import gateway_files, host_sshd, requirements, ssh_bundle
from pibox.targets.container.lookup import find_box
from pibox.targets.container.ssh import agent_socket, host_obstacle, require_valid
from pibox.targets.diagnosis import Finding, disk_space, examined, not_examined

CONNECT_TIME = 5


def diagnose(workspace: Workspace, project: ApprovedProject | None) -> list[Finding]:
    rows = examined("engine", partial(_engine, workspace.engine))
    has_engine = rows[-1].status == "pass"
    rows += examined("builder", lambda: _builder(workspace)) if has_engine else not_examined("builder")
    rows += examined("disk", partial(_disk, workspace.engine)) if has_engine else not_examined("disk")
    rows += examined("base", lambda: _base(project)) if has_engine and project else not_examined("base")
    rows += examined("seal", lambda: _seal(project)) if project and project.config.seal else []
    return rows + (examined("ssh", lambda: _ssh(project, has_engine)) if project else not_examined("ssh"))


def _engine(engine: Engine) -> Iterator[Finding]:
    found = engine.info
    yield Finding("engine", "pass", f"{found.name}, {found.architecture}{', rootless' if found.is_rootless else ''}")


def _builder(workspace: Workspace) -> Iterator[Finding]:
    if has_buildkit(workspace.engine):
        yield Finding("builder", "pass", "BuildKit" if workspace.engine.program == "docker" else "Podman's own")
    elif read_npmrc(workspace).secret:
        yield Finding(
            "builder",
            "fail",
            "BuildKit is missing, and the token in ~/.npmrc needs it.",
            buildx_hint(workspace.machine),
        )
    else:
        yield Finding(
            "builder",
            "warn",
            "BuildKit is missing. The old builder works, but is slower.",
            buildx_hint(workspace.machine),
        )


def _disk(engine: Engine) -> Iterator[Finding]:
    free = gather_facts(engine.machine, "/", engine=engine.program == "docker").free
    yield disk_space(free, " To see what uses it, run: docker system df")


def _base(project: ApprovedProject) -> Iterator[Finding]:
    known = known_base(project.engine, project.base, LockPair(project).base)
    if known and project.engine.api.image(known.reference):
        node = "its Node is new enough for pi" if make_usable(project.engine, known) else "pibox adds a Node for pi"
        yield Finding("base", "pass", f"{project.base} is present, and {node}")
    elif project.base == bootstrap.NAME:
        bootstrap.require_tools()
        yield Finding("base", "skip", f"{project.base} has not been built yet.", f"`{advise('build')}` builds it.")
    else:
        remedy = (
            f"`{advise('build')}` pulls it. If you cannot reach an image registry, set PIBOX_BASE={bootstrap.NAME}."
        )
        yield Finding("base", "skip", f"{project.base} has not been pulled yet.", remedy)


def _seal(project: ApprovedProject) -> Iterator[Finding]:
    requirements.require_valid_seal(project)
    gateway_files.require_usable(project.config, keys_of(project).for_gateway())
    yield Finding("seal", "pass", "the settings in [seal] do not conflict")
    if (proxy := outer_proxy_of(project.config)) and not project.machine.host:
        yield _proxy(proxy.server)


def _proxy(server: Destination) -> Finding:
    """Only a warning, because the gateway connects from a container, where a name may mean something else."""
    try:
        socket.create_connection((server.host, server.ports[0]), timeout=CONNECT_TIME).close()
    except OSError as error:
        message = f"This machine cannot connect to the proxy {server}: {error.strerror or error}."
        return Finding("seal.proxy", "warn", message, "Start the proxy, or correct seal.proxy.")
    return Finding("seal.proxy", "pass", f"{server} accepts connections")


def _ssh(project: ApprovedProject, has_engine: bool) -> Iterator[Finding]:
    ssh = project.ssh
    if not ssh.is_used:
        remedy = 'To give it your SSH agent, set keys = "agent" under [ssh].'
        yield Finding("ssh", "skip", "The box gets none of your SSH hosts or keys.", remedy)
        return
    require_valid(project)
    found = ssh_bundle.find_files(ssh_bundle.spec_of(project))
    if found.notes:  # they are not repeated here, because they can name hosts
        yield Finding(
            "ssh",
            "warn",
            "Part of your ssh config is left out of the box.",
            f"`{advise('up')}` says which part, and why.",
        )
    else:
        yield Finding("ssh", "pass", f"keys: {ssh.keys}; config files: {len(found.configs)}")
    if ssh.host_access:
        box = find_box(project.workspace) if has_engine else None
        obstacle = host_obstacle(project, box) if box else host_sshd.obstacle(ssh.host_port, None)
        yield Finding("ssh.host", "warn", *obstacle) if obstacle else Finding("ssh.host", "pass", "sshd is listening")
    if ssh.keys == "agent" and has_engine:
        agent_socket(project.engine)
        yield _agent()


def _agent() -> Finding:
    try:
        status = machine.HERE.run(["ssh-add", "-l"], timeout=10, check=False).status
    except process.TimedOut:
        status = 2
    if status == 2:
        remedy = 'Start one with: eval "$(ssh-agent)" && ssh-add'
        return Finding("ssh.agent", "fail", "Your SSH agent does not answer.", remedy)
    if status:
        return Finding("ssh.agent", "warn", "Your SSH agent has no keys.", "Run: ssh-add")
    return Finding("ssh.agent", "pass", "your SSH agent has keys")
