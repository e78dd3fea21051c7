"""Helper containers that pass connections into and out of a box, through Unix sockets on a shared volume.

A relay can be replaced while the box runs. A socket of the host is never mounted into the box itself, because the
engine could not start the box again once that socket was gone.
"""

import hashlib
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from pibox.core.errors import StepFailed
from pibox.system import machine
from pibox.system.engine import docker_api, docker_cli, labels, owned, spec
from pibox.system.engine.info import engine_info, host_ids
from pibox.system.engine.objects import Container, Mount

FOLDER = "/run/pibox/relay"
SCRIPT = "/opt/pibox/bin/relay"
AGENT = "relay"  # passes on the SSH agent
OUTER = "outer"  # is on the host's loopback
INNER = "inner"  # is on the box's loopback
GATEWAY = "gateway"  # is the seal's
LOGINS = "logins"  # gives the gateway the tokens of the user's logins
ROLES = (AGENT, OUTER, INNER, GATEWAY, LOGINS)
Route = tuple[str, str]  # socat's two addresses


class Relay(NamedTuple):
    box: str
    role: str
    routes: Sequence[Route]
    network: str = "none"
    identity: str = ""  # differs once what the relay is attached to has been replaced
    published: Sequence[int] = ()  # ports on the user's loopback, if the engine is in a virtual machine
    mounts: Sequence[Mount] = ()
    extra: Sequence[str] = ()

    @property
    def name(self) -> str:
        return f"{self.box}-{self.role}"

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr(self).encode()).hexdigest()


def serving_socket(name: str, mode: int = 0o600) -> str:
    return f"UNIX-LISTEN:{FOLDER}/{name},fork,mode={mode:o},backlog=128"


def to_socket(name: str) -> str:
    return f"UNIX-CONNECT:{FOLDER}/{name}"


def to_loopback(port: int) -> str:
    """Leads from the gateway to that port of the user's machine."""
    return to_socket(f"provider-{port}")


def serving_port(port: int, address: str = "127.0.0.1") -> str:
    return f"TCP4-LISTEN:{port},bind={address},reuseaddr,fork,nodelay,backlog=128"


def sockets_mount(box: str) -> Mount:
    return Mount("volume", f"{box}-{AGENT}", FOLDER)


def create_volume(box: str) -> None:
    owned.create_volume(labels.RELAY, sockets_mount(box).source, box)


def ensure(relay: Relay, image: Callable[[], str]) -> list[int]:
    """Starts the relay, unless it is running as described. Returns the ports that are in use by something else."""
    found = docker_api.container(relay.name)
    if not (found and found.running and is_as_described(relay, found) and not _can_publish_more(found.labels)):
        owned.remove_container(labels.RELAY, relay.name)
        _start(relay, image())
    if (in_use := taken(relay)) is None:
        raise StepFailed("engine", f"The relay {relay.name} stopped right after its start.", "Run this again.")
    return in_use


def is_as_described(relay: Relay, found: Container) -> bool:
    return found.labels.get(labels.RELAY) == relay.digest


def _start(relay: Relay, image: str) -> None:
    """If the engine cannot publish a port, the relay runs without it."""
    create_volume(relay.box)
    if relay.published:  # it then listens on its network address, which no other container may reach
        owned.create_network(labels.RELAY, relay.name, relay.box)
    wanted = spec.ContainerSpec(
        image,
        [address for route in relay.routes for address in route],
        entrypoint=SCRIPT,
        name=relay.name,
        user=host_ids(),
        mounts=[*relay.mounts, sockets_mount(relay.box)],
        network=relay.name if relay.published else relay.network,
        read_only=True,
    )
    unpublished: list[int] = []
    while True:
        ports = [port for port in relay.published if port not in unpublished]
        extra = ["--stop-timeout=0", "--log-driver=none", *relay.extra]
        extra += [f"--publish=127.0.0.1:{port}:{port}" for port in ports]
        marks = {labels.RELAY: relay.digest, labels.UNPUBLISHED: " ".join(map(str, unpublished))}
        done = spec.launch(replace(wanted, labels=marks, extra=extra), check=False)
        if not done.status:
            return
        owned.remove_container(labels.RELAY, relay.name)
        if not (refused := [port for port in ports if re.search(rf"127\.0\.0\.1:{port}\b", done.stderr_tail)]):
            raise docker_cli.failure(done)
        unpublished += refused


def _unpublished(marks: dict[str, str]) -> list[int]:
    return [int(port) for port in marks.get(labels.UNPUBLISHED, "").split()]


def _can_publish_more(marks: dict[str, str]) -> bool:
    """Whether a port that was in use when this relay started may be free now."""
    return any(map(machine.current().port_may_be_free, _unpublished(marks)))


def taken(relay: Relay) -> list[int] | None:
    """Returns the relay's ports that are in use by something else, or None if the relay is not running."""
    done = docker_cli.run("exec", relay.name, SCRIPT, "--taken", check=False)
    if done.status:
        return None
    found = docker_api.container(relay.name) if relay.published else None
    return [*(_unpublished(found.labels) if found else []), *map(int, done.stdout.split())]


def require_answer(relay: Relay, what: str) -> None:
    """Tries the far end of the relay's first route."""
    tried = docker_cli.run("exec", relay.name, "socat", "-u", "/dev/null", relay.routes[0][1], check=False)
    if tried.status:
        remove(relay.box, [relay.role])
        raise StepFailed("relay", f"{what} does not answer: {tried.stderr_tail}")


def remove(box: str, roles: Sequence[str] = ROLES) -> None:
    for role in roles:
        with suppress(StepFailed):
            if role == LOGINS and (found := owned.container(labels.RELAY, f"{box}-{role}")):
                docker_api.stop(found)  # a renewal that is cut short would lose the login
            owned.remove_container(labels.RELAY, f"{box}-{role}")
    for role in (AGENT, LOGINS) if roles == ROLES else ():
        with suppress(StepFailed):  # a volume stays for as long as a container has it
            owned.remove_volume(labels.RELAY, f"{box}-{role}")
    if OUTER in roles and engine_info().host_in_a_vm:
        with suppress(StepFailed):
            owned.remove_network(labels.RELAY, f"{box}-{OUTER}")
