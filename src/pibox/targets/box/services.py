"""The container that a service should have, and how its processes differ from someone's work in a box.

The agent can write [services], so none reaches more than the box.
"""

import math
import posixpath
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import NamedTuple

from pibox.core import times
from pibox.core.inputs import digest_of
from pibox.core.paths import BOX_HOME
from pibox.project.approved import ApprovedProject
from pibox.project.config.schema import Service
from pibox.project.workspace import covered_by
from pibox.system.engine.objects import Mount
from pibox.system.engine.spec import LIMITED_LOG, ContainerSpec
from pibox.targets.box import docker
from pibox_entry.places import PRIVATE

IDLE_COMMAND = ("/bin/sleep", "infinity")
SERVICE_INIT = ("tini", "-s", "-g", "--")  # the first process of a service without an image
SERVICE_START = re.compile(rf"{' '.join(SERVICE_INIT)}|.*/entry docker\.serve$")
# tmux's server outlives its pi, to keep the last screen. The channel to the desktop ends just after its command.
WAITING = re.compile(r"tmux -L pibox-detached.* new-session |.*/entry desktop\.serve \w+$")
EMULATOR = re.compile(r"\[?(\S*/)?(rosetta|qemu-\w+(-static)?|\w+-binfmt-P)\]?")
STOP_TIME, SHORT_STOP_TIME = 120, 10
READY_TIME = 120  # for a service to become ready
READY_ANSWER_TIME = 15  # for one run of its `ready` command
LINES_SHOWN, OUTPUT_KEPT = 15, 3000
# An image such as postgres starts as root, takes over its data folder, and becomes its own user. nginx signals that.
IMAGE_CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETUID")
OPTIONS = (
    *("--restart=unless-stopped", "--no-healthcheck"),
    *LIMITED_LOG,
)
LIMITS = ("--memory=", "--cpus=", "--shm-size=", "--pids-limit=")
# A shell ends at once when it is told to stop, and the engine would then kill the server that it has started.
TO_THE_END = (
    'trap "ending=1" TERM; bash -o pipefail -c "$0"; status=$?; '
    'while [ "$ending" ] && [ "$(pgrep -c -g 0)" -gt 1 ]; do sleep 0.05; done; exit $status'
)
# The box's entrypoint, less what the box does for both of them.
AS_THE_USER = f"""
import os, signal, sys
sys.path.append("/opt/pibox/lib")
from pibox_entry import privilege, ready, surroundings
report = privilege.become_user()
surroundings.lay_out()
ready.mark(report)
for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(ignored_by_python, signal.SIG_DFL)
os.execv("/usr/bin/tini", {[*SERVICE_INIT, "bash", "-c", TO_THE_END]!r} + sys.argv[1:])
""".strip()


class Process(NamedTuple):
    pid: str
    parent: str
    command: str


def work_among(rows: list[list[str]], init: str) -> dict[str, str]:
    """Returns the commands in the rows of `docker top` that are someone's work, by process id.

    Docker lists the container's own processes. Podman lists its namespace, which has the guard and some services too.
    """
    processes = [Process(pid, parent, _without_emulator(command)) for pid, parent, command in rows]
    sleeping = [each for each in processes if each.command == " ".join(IDLE_COMMAND)]
    idle = next((each.pid for each in sleeping if init == each.pid or each.parent in (init, "0")), None)
    services = {each.pid for each in processes if each.parent == "0" and SERVICE_START.match(each.command)}
    while children := {each.pid for each in processes if each.parent in services} - services:
        services |= children
    # An SSH master waits for hours, with a child for each jump. A command that uses it shows by itself.
    resting = {each.pid for each in processes if re.match(r"ssh: .*\[mux\]\s*$|(\S*/)?ssh .*-W ", each.command)}
    resting |= {each.pid for each in processes if each.parent in resting}
    resting |= {each.pid for each in processes if WAITING.match(each.command)}
    return {each.pid: each.command for each in processes if each.pid not in {init, idle, *resting, *services}}


def _without_emulator(command: str) -> str:
    """Rosetta and QEMU put themselves and the program's path first: /run/rosetta/rosetta /usr/bin/sleep sleep 9"""
    words = command.split(" ")
    if len(words) < 2 or not EMULATOR.fullmatch(words[0]):
        return command
    names_it_twice = len(words) > 2 and posixpath.basename(words[1]) == posixpath.basename(words[2])
    return " ".join(words[2:] if names_it_twice else words[1:])


def container_for(service: Service, box: ContainerSpec, box_id: str, volume: str) -> ContainerSpec:
    """`box` is what the box was created from. `volume` is for the data, and is anonymous if it has no name."""
    made = _of_own_image(service, box, volume) if service.image else _of_the_box_image(service, box, volume)
    return beside(box_id, service, made)


def limits_of(box: ContainerSpec) -> list[str]:
    return [option for option in box.extra if option.startswith(LIMITS)]


def beside(box_id: str, service: Service, made: ContainerSpec) -> ContainerSpec:
    env = {name: value for name, value in made.env.items() if name not in service.env}
    extra = [*made.extra, *OPTIONS, f"--stop-timeout={stop_time(service)}"]
    return replace(made, env=env, network=f"container:{box_id}", extra=extra)


def stop_time(service: Service) -> int:
    """Returns seconds. With an image and no data, a service keeps nothing."""
    if service.stop_timeout:
        return math.ceil(times.seconds_in(service.stop_timeout) or 0)
    return STOP_TIME if service.data or not service.image else SHORT_STOP_TIME


def _of_own_image(service: Service, box: ContainerSpec, volume: str) -> ContainerSpec:
    return ContainerSpec(
        str(service.image),
        shlex.split(service.run or ""),  # with no shell around it, so that the image's entrypoint recognizes it
        user=None,
        env={name: value for name, value in box.env.items() if name.upper().endswith("_PROXY")},  # the seal's
        private_env=service.env,
        mounts=[Mount("volume", volume, data_folder(service))] if service.data else [],
        capabilities=IMAGE_CAPABILITIES,
        extra=limits_of(box),
    )


def _of_the_box_image(service: Service, box: ContainerSpec, volume: str) -> ContainerSpec:
    targets = [data_folder(service), f"{PRIVATE}/service-data"] if service.data else []  # the user gets the second
    return replace(
        box,
        entrypoint="/usr/bin/python3",
        command=["-IS", "-c", AS_THE_USER, str(service.run)],
        env={**box.env, "PIBOX_SEAL": ""},  # or it would wait for the lock that a sealed box holds
        private_env={**box.private_env, **service.env},
        mounts=[*box.mounts, *(Mount("volume", volume, target, no_copy=True) for target in targets)],
        reaches_host=False,  # it has the box's /etc/hosts
    )


def data_folder(service: Service) -> str:
    return posixpath.normpath(str(service.data))


def digest(service: Service, image_id: str, box_id: str) -> str:
    """Differs if the service needs a new container. It names the config's keys, which never change."""
    return digest_of(service.model_dump(exclude={"ready"}, exclude_defaults=True), image_id, box_id)


def ready_command(service: Service) -> list[str]:
    """While the official postgres sets itself up, it already answers on its socket. So pg_isready asks its port."""
    script = str(service.ready)
    if re.match(r"\s*pg_isready\b", script):
        script = f'PGHOST="${{PGHOST:-127.0.0.1}}" {script.lstrip()}'
    return ["sh" if service.image else "bash", "-c", script]


def require_valid(project: ApprovedProject, box_mounts: Sequence[Mount]) -> None:
    docker.require_valid(project)
    for name, service in docker.with_docker(project).items():
        if service.data and data_folder(service) == "/":
            raise project.refusal(["services", name, "data"], "must be an absolute path, other than /")
        if service.image:
            _require_words(project, name, service)
            continue
        if service.data and (taken := _overlap(data_folder(service), box_mounts)):
            problem = f'overlaps {taken}, which the service gets from the box. Choose another folder, such as "/data"'
            raise project.refusal(["services", name, "data"], problem)
        if source := _replaceable(box_mounts, str(project.workspace.main_folder)):
            problem = (
                f"gets the box's mount of {source}. The agent could replace that path with a link, which the engine "
                "would follow when it restarts the service. Move that folder out of every folder that the box can write"
            )
            if isinstance(service, docker.DockerService):
                raise project.refusal(["box", "docker"], f"starts a service that {problem}")
            raise project.refusal(["services", name], f"has no image, so it {problem}, or give the service an image")


def _require_words(project: ApprovedProject, name: str, service: Service) -> None:
    try:
        shlex.split(service.run or "")
    except ValueError:
        raise project.refusal(["services", name, "run"], "has an unclosed quote, or ends with a backslash") from None


def _overlap(folder: str, mounts: Sequence[Mount]) -> str | None:
    """The engine would create a folder of root's inside a mount. In the home directory that does no harm."""
    path = PurePosixPath(folder)
    taken = [each.target for each in mounts if each.target != BOX_HOME] + ["/run/pibox", "/opt"]
    overlapping = (each for each in taken if path.is_relative_to(each) or PurePosixPath(each).is_relative_to(path))
    return covered_by(folder) or next(overlapping, None)


def _replaceable(mounts: Sequence[Mount], workspace: str) -> str | None:
    """Returns a mount's source that the box could rename. It cannot rename a path at which it has a mount itself."""
    binds = [mount for mount in mounts if mount.type == "bind"]
    writable = {PurePosixPath(each) for each in (workspace, *(m.source for m in binds if not m.read_only))}
    fixed = {PurePosixPath(mount.target) for mount in binds if mount.source == mount.target}
    for source in (PurePosixPath(mount.source) for mount in binds):
        if any(path not in fixed and not writable.isdisjoint(path.parents) for path in (source, *source.parents)):
            return str(source)
    return None
