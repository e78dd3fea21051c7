"""Helper containers that pass connections into and out of a box, through Unix sockets on a shared volume.

A relay can be replaced while the box runs. A socket of the host is never mounted into the box itself, because the
engine could not start the box again once that socket was gone.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from pibox.core.errors import StepFailed
from pibox.core.inputs import digest_of
from pibox.system.engine import Engine, labels, owned, spec
from pibox.system.engine.objects import Container, Mount
from pibox.targets.container import sidecars
from pibox.targets.container.sidecars import Sidecar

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
        return digest_of(self.routes, self.network, self.identity, self.published, self.mounts, self.extra)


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


def create_volume(engine: Engine, box: str) -> None:
    owned.create_volume(engine, labels.RELAY, sockets_mount(box).source, box)


def ensure(engine: Engine, relay: Relay, image: Callable[[], str]) -> list[int]:
    """Starts the relay, unless it is running as described. Returns the ports that are in use by something else."""

    def has_all_ports(found: Container) -> bool:
        """A port that was in use when the relay started may be free now."""
        return not any(map(engine.machine.port_may_be_free, _unpublished(found.labels)))

    def launch(marks: dict[str, str]) -> None:
        _start(engine, relay, image(), marks)

    sidecars.ensure(engine, Sidecar(relay.name, labels.RELAY, relay.box, relay.digest, launch, has_all_ports))
    if (in_use := taken(engine, relay)) is None:
        raise StepFailed("engine", f"The relay {relay.name} stopped right after its start.", "Run this again.")
    return in_use


def _start(engine: Engine, relay: Relay, image: str, marks: dict[str, str]) -> None:
    """If the engine cannot publish a port, the relay runs without it."""
    create_volume(engine, relay.box)
    if relay.published:  # it then listens on its network address, which no other container may reach
        owned.create_network(engine, labels.RELAY, relay.name, relay.box)
    wanted = spec.ContainerSpec(
        image,
        [address for route in relay.routes for address in route],
        entrypoint=SCRIPT,
        name=relay.name,
        user=engine.ids,
        mounts=[*relay.mounts, sockets_mount(relay.box)],
        network=relay.name if relay.published else relay.network,
        read_only=True,
    )
    unpublished: list[int] = []
    while True:
        ports = [port for port in relay.published if port not in unpublished]
        extra = ["--stop-timeout=0", "--log-driver=none", *relay.extra]
        extra += [f"--publish=127.0.0.1:{port}:{port}" for port in ports]
        marks = {**marks, labels.UNPUBLISHED: " ".join(map(str, unpublished))}
        done = spec.launch(engine, replace(wanted, labels=marks, extra=extra), check=False)
        if not done.status:
            return
        owned.remove_container(engine, labels.RELAY, relay.name)
        if not (refused := [port for port in ports if re.search(rf"127\.0\.0\.1:{port}\b", done.stderr_tail)]):
            raise engine.failure(done)
        unpublished += refused


def _unpublished(marks: dict[str, str]) -> list[int]:
    return [int(port) for port in marks.get(labels.UNPUBLISHED, "").split()]


def taken(engine: Engine, relay: Relay) -> list[int] | None:
    """Returns the relay's ports that are in use by something else, or None if the relay is not running."""
    done = engine.run("exec", relay.name, SCRIPT, "--taken", check=False)
    if done.status:
        return None
    found = engine.api.container(relay.name) if relay.published else None
    return [*(_unpublished(found.labels) if found else []), *map(int, done.stdout.split())]


def require_answer(engine: Engine, relay: Relay, what: str) -> None:
    """Tries the far end of the relay's first route."""
    tried = engine.run("exec", relay.name, "socat", "-u", "/dev/null", relay.routes[0][1], check=False)
    if tried.status:
        remove(engine, relay.box, [relay.role])
        raise StepFailed("relay", f"{what} does not answer: {tried.stderr_tail}")


def remove(engine: Engine, box: str, roles: Sequence[str] = ROLES) -> None:
    for role in roles:
        with suppress(StepFailed):
            # A renewal that is cut short would lose the login.
            sidecars.remove(engine, labels.RELAY, f"{box}-{role}", gently=role == LOGINS)
    for role in (AGENT, LOGINS) if roles == ROLES else ():
        with suppress(StepFailed):  # a volume stays for as long as a container has it
            owned.remove_volume(engine, labels.RELAY, f"{box}-{role}")
    if OUTER in roles and engine.info.host_in_a_vm:
        with suppress(StepFailed):
            owned.remove_network(engine, labels.RELAY, f"{box}-{OUTER}")
