"""Helper containers that carry connections across a box's edge, through Unix sockets on a volume.

Each can be replaced while the box runs. A host's socket is never mounted into the box itself: once it was gone, the
engine could not start the box again.
"""

import hashlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pibox import engine
from pibox.errors import StepFailed
from pibox.targets.container import host_ids
from pibox.traits import traits

FOLDER = "/run/pibox/relay"
LABEL = "dev.pibox.relay"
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


def mount_for_box(box: str) -> str:
    fields = {"type": "volume", "source": volume_of(box), "target": FOLDER, "readonly": "true", "volume-nocopy": "true"}
    return engine.mount_option(**fields)


def ensure(relay: Relay, image: Callable[[], str]) -> list[int]:
    """Gives the ports that are taken. It serves each as soon as it is free."""
    digest, found = hashlib.sha256(repr(relay).encode()).hexdigest(), engine.inspect("container", relay.name)
    if not (found and found["State"]["Running"] and found["Config"]["Labels"].get(LABEL) == digest):
        if found:
            engine.docker("rm", "--force", relay.name)
        options = [f"--name={relay.name}", f"--label={LABEL}={digest}", "--detach", "--pull=never", *relay.options]
        options += [
            *traits().options(host_ids(), network_of=relay.network_of),
            "--stop-timeout=0",
            "--cap-drop=ALL",
            "--read-only",
            f"--entrypoint={SCRIPT}",
        ]
        options += ["--security-opt=no-new-privileges", "--log-driver=none"]
        options += [engine.mount_option(type="volume", source=volume_of(relay.box), target=FOLDER)]
        engine.docker("run", *options, image(), *(address for route in relay.routes for address in route), timeout=120)
    return [int(port) for port in engine.docker("exec", relay.name, SCRIPT, "--taken").split()]


def taken(relay: Relay) -> list[int] | None:
    """None where it is not running."""
    done = engine.run("exec", relay.name, SCRIPT, "--taken")
    return None if done.returncode else [int(port) for port in done.stdout.split()]


def require_answer(relay: Relay, what: str) -> None:
    """Of the far end of its first route."""
    if (tried := engine.run("exec", relay.name, "socat", "-u", "/dev/null", relay.routes[0][1])).returncode:
        remove(relay.box, [relay.role])
        raise StepFailed("relay", f"{what} does not answer: {engine.complaint(tried)}")


def remove(box: str, roles: Sequence[str] = ROLES) -> None:
    engine.remove(*(f"{box}-{role}" for role in roles))
    if roles == ROLES:
        engine.run("volume", "rm", volume_of(box))  # which stays for as long as a container has it
