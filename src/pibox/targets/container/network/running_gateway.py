"""Reads and changes the config of a gateway that runs."""

import re

from pibox.core.content import tar_of
from pibox.core.errors import PiboxError, StepFailed
from pibox.project.config.destinations import Destination, parse_destination
from pibox.system.engine.docker_cli import Engine
from pibox.targets.container.network import relay
from pibox.targets.container.network.gateway_files import FOLDER, Files

SCRIPT = "/opt/pibox/bin/gateway"
RESTARTED = "The gateway has been restarted, and has lost its config and keys."
ABSENT = 3
READ = f'[ -e "$1" ] || exit {ABSENT}; exec cat "$1"'


def name_of(box: str) -> str:
    return f"{box}-{relay.GATEWAY}"


def read(engine: Engine, box: str, file: str) -> bytes | None:
    """Returns None if the gateway does not run, or does not have the file yet."""
    done = engine.run("exec", name_of(box), "sh", "-c", READ, "sh", f"{FOLDER}/{file}", check=False)
    if done.status not in (0, ABSENT) and (found := engine.api.container(name_of(box))) and found.running:
        raise engine.failure(done)
    return None if done.status else done.stdout


def allowed_by(engine: Engine, box: str) -> list[Destination] | None:
    """Returns None if the box has no gateway that runs."""
    found = engine.api.container(name_of(box))
    if not (found and found.running):
        return None
    listed = read(engine, box, "allowed")
    return None if listed is None else list(map(parse_destination, listed.decode().split()))


def held_keys(engine: Engine, box: str) -> dict[str, str]:
    done = engine.run("exec", name_of(box), "sh", "-c", f"cd {FOLDER} && grep -H . key-*", check=False)
    return dict(re.findall(r'(?m)^key-(\w+):set \$key "(.+)";$', done.text))


def load(engine: Engine, box: str, files: Files) -> None:
    """Sends the files through stdin, and returns once they apply. Connections that are open stay open."""
    try:
        with tar_of(files) as archive:
            engine.run("exec", "-i", name_of(box), SCRIPT, "load", stdin=archive, timeout=90)
    except PiboxError:
        engine.require()
        output = engine.run("logs", "--tail=10", name_of(box), check=False).stderr_tail
        raise StepFailed("gateway", f"The gateway did not start, so the box has no network. {output}".strip()) from None
