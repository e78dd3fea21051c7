"""Helper containers that carry connections across a box's edge, through Unix sockets on a volume.

Each can be replaced while the box runs. A host's socket is never mounted into the box itself: once it was gone, the
engine could not start the box again.
"""

import hashlib
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pibox import engine, machine, owned
from pibox.errors import StepFailed
from pibox.targets.container import host_ids
from pibox.traits import traits

FOLDER = "/run/pibox/relay"
LABEL = owned.RELAY.label
UNPUBLISHED = "dev.pibox.unpublished"  # the label with the ports that were taken when the relay started
SCRIPT = "/opt/pibox/bin/relay"
# For the SSH agent; on the host's loopback; on the box's loopback; the seal's.
AGENT, OUTER, INNER, GATEWAY = ROLES = ("relay", "outer", "inner", "gateway")
Route = tuple[str, str]  # socat's addresses, from and to


class Relay(NamedTuple):
    box: str
    role: str
    routes: Sequence[Route]
    options: Sequence[str]
    identity: str = ""  # differs once what it is attached to has been replaced
    network_of: str = ""  # a container's id
    published: Sequence[int] = ()  # on this machine's loopback, where the engine is in a virtual machine

    @property
    def name(self) -> str:
        return f"{self.box}-{self.role}"


def serving_socket(name: str, mode: int = 0o600) -> str:
    return f"UNIX-LISTEN:{FOLDER}/{name},fork,mode={mode:o},backlog=128"


def to_socket(name: str) -> str:
    return f"UNIX-CONNECT:{FOLDER}/{name}"


def serving_port(port: int, address: str = "127.0.0.1") -> str:
    return f"TCP4-LISTEN:{port},bind={address},reuseaddr,fork,nodelay,backlog=128"


def volume_of(box: str) -> str:
    return f"{box}-{AGENT}"


def create_volume(box: str) -> None:
    owned.create(owned.RELAY_VOLUME, volume_of(box), box)


def mount_for_box(box: str) -> str:
    fields = {"type": "volume", "source": volume_of(box), "target": FOLDER, "readonly": "true", "volume-nocopy": "true"}
    return engine.mount_option(**fields)


def ensure(relay: Relay, image: Callable[[], str]) -> list[int]:
    """Starts the relay unless it is running as wanted. Returns the ports that are taken."""
    digest, found = hashlib.sha256(repr(relay).encode()).hexdigest(), engine.inspect("container", relay.name)
    is_current = found and found["State"]["Running"] and owned.label_of(owned.RELAY, found) == digest
    if found and is_current and not can_publish_more(found):
        unpublished = _unpublished(found)
    else:
        if found:
            owned.remove(owned.RELAY, relay.name)
        unpublished = _start(relay, digest, image())
    return [*unpublished, *map(int, engine.docker("exec", relay.name, SCRIPT, "--taken").split())]


def _start(relay: Relay, digest: str, image: str) -> list[int]:
    """Returns the ports that the engine could not publish. The relay runs without them."""
    create_volume(relay.box)
    options = [f"--name={relay.name}", f"--label={LABEL}={digest}", "--detach", "--pull=never", *relay.options]
    options += traits().options(host_ids(), network_of=relay.network_of)
    options += ["--stop-timeout=0", "--cap-drop=ALL", "--read-only", "--security-opt=no-new-privileges"]
    options += ["--log-driver=none", f"--entrypoint={SCRIPT}"]
    options += [engine.mount_option(type="volume", source=volume_of(relay.box), target=FOLDER)]
    if relay.published:  # it listens on its network address, which no other container may reach
        owned.create(owned.RELAY_NETWORK, relay.name, relay.box)
        options.append(f"--network={relay.name}")
    addresses = [address for route in relay.routes for address in route]
    unpublished: list[int] = []
    while True:
        ports = [port for port in relay.published if port not in unpublished]
        publishing = [f"--publish=127.0.0.1:{port}:{port}" for port in ports]
        publishing.append(f"--label={UNPUBLISHED}={' '.join(map(str, unpublished))}")
        done = engine.run("run", *options, *publishing, image, *addresses, timeout=120)
        if not done.returncode:
            return unpublished
        owned.remove(owned.RELAY, relay.name)
        if not (refused := [port for port in ports if re.search(rf"127\.0\.0\.1:{port}\b", engine.complaint(done))]):
            raise engine.failure("run", done)
        unpublished += refused


def _unpublished(container: dict[str, Any]) -> list[int]:
    return [int(port) for port in (container["Config"]["Labels"] or {}).get(UNPUBLISHED, "").split()]


def can_publish_more(container: dict[str, Any]) -> bool:
    """Whether a port that was taken when this relay started may be free now."""
    return any(map(machine.current().port_may_be_free, _unpublished(container)))


def taken(relay: Relay) -> list[int] | None:
    """None where it is not running."""
    done = engine.run("exec", relay.name, SCRIPT, "--taken")
    if done.returncode:
        return None
    found = engine.inspect("container", relay.name) if relay.published else None
    return [*(_unpublished(found) if found else []), *map(int, done.stdout.split())]


def require_answer(relay: Relay, what: str) -> None:
    """Of the far end of its first route."""
    if (tried := engine.run("exec", relay.name, "socat", "-u", "/dev/null", relay.routes[0][1])).returncode:
        remove(relay.box, [relay.role])
        raise StepFailed("relay", f"{what} does not answer: {engine.complaint(tried)}")


def remove(box: str, roles: Sequence[str] = ROLES) -> None:
    owned.try_to_remove(owned.RELAY, *(f"{box}-{role}" for role in roles))
    if roles == ROLES:
        owned.try_to_remove(owned.RELAY_VOLUME, volume_of(box))  # which stays for as long as a container has it
    if OUTER in roles and traits().host_in_a_vm:
        owned.try_to_remove(owned.RELAY_NETWORK, f"{box}-{OUTER}")
