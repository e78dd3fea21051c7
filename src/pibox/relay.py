"""Carries a host socket into a box through a helper container, which can be replaced while the box runs.

The socket itself is never mounted into the box: once it is gone, the engine could not start the box again.
"""

from typing import NamedTuple

from pibox import engine
from pibox.errors import StepFailed
from pibox.targets.container import host_ids

FOLDER = "/run/pibox/relay"
LABEL = "dev.pibox.relay"


class Socket(NamedTuple):
    name: str  # in the box it is FOLDER/name
    path: str  # on the engine's host
    group: int  # through which the helper may open it. Its mode is never changed
    identity: str  # differs once another socket has taken the path


def name_of(box: str) -> str:
    """Of both the helper and its volume."""
    return f"{box}-relay"


def mount_for_box(box: str) -> str:
    fields = {"type": "volume", "source": name_of(box), "target": FOLDER, "readonly": "true", "volume-nocopy": "true"}
    return engine.mount_option(**fields)


def serves(box: str, socket: Socket) -> bool:
    helper = engine.inspect("container", name_of(box))
    return bool(helper and helper["State"]["Running"] and helper["Config"]["Labels"].get(LABEL) == repr(tuple(socket)))


def start(box: str, socket: Socket, image: str) -> None:
    name, listening = name_of(box), f"{FOLDER}/{socket.name}"
    engine.run("rm", "--force", name)
    options = [f"--name={name}", f"--label={LABEL}={tuple(socket)!r}", "--detach", "--pull=never", "--network=none"]
    options += ["--user={}:{}".format(*host_ids()), f"--group-add={socket.group}", "--cap-drop=ALL", "--read-only"]
    options += ["--security-opt=no-new-privileges", "--entrypoint=/bin/sh"]
    options += [engine.mount_option(type="volume", source=name, target=FOLDER)]
    options += [engine.mount_option(type="bind", source=socket.path, target="/host.sock")]
    # Without -t, a reply that comes after the client's half-close is lost.
    serve = f"exec socat -t 60 UNIX-LISTEN:{listening},fork,unlink-early,mode=600 UNIX-CONNECT:/host.sock"
    engine.docker("run", *options, image, "-c", serve, timeout=120)
    answers = "socat -u /dev/null UNIX-CONNECT:/host.sock"
    answers += f" && socat -u /dev/null UNIX-CONNECT:{listening},retry=100,interval=0.05"
    if (tried := engine.run("exec", name, "/bin/sh", "-c", answers)).returncode:
        engine.run("rm", "--force", name)
        raise StepFailed("relay", f"{socket.path} does not answer: {engine.complaint(tried)}")


def remove(box: str) -> None:
    """The volume stays for as long as a box has it."""
    engine.run("rm", "--force", name_of(box))
    engine.run("volume", "rm", name_of(box))
