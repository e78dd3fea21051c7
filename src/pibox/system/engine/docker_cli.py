"""The engine's own command. It runs builds, commands in containers and the fast path, and reports a missing engine."""

import json
import logging
import os
from functools import cache

from pibox.core import inputs
from pibox.core.errors import BadInput, StepFailed, Unreachable
from pibox.core.install_hints import local_install_hint
from pibox.core.process import Done, Input, TimedOut
from pibox.system import machine
from pibox.system.engine.objects import Container, image_id

log = logging.getLogger(__name__)
ANSWER_TIME, PULL_TIME = 30, 1800


def program() -> str:
    """On a host it is always `docker`, which may stand for Podman there."""
    if machine.current().host:
        return "docker"
    return _local_program(inputs.variable("PIBOX_ENGINE") or "", os.environ.get("PATH", ""))


@cache
def _local_program(chosen: str, path: str) -> str:
    if chosen not in ("", "docker", "podman"):
        raise BadInput("config", "PIBOX_ENGINE must be docker or podman.", "Correct or unset it.")
    docker, podman = (_find(name, path) for name in ("docker", "podman"))
    if chosen or not (docker and podman):
        return chosen or ("podman" if podman else "docker")
    with open(docker, "rb") as file:  # Podman's own `docker` is a link, or a short script
        start = file.read(512)
    is_podman = os.path.samefile(docker, podman) or (start.startswith(b"#!") and b"podman" in start)
    return "podman" if is_podman else "docker"


def _find(name: str, path: str) -> str | None:
    files = (f"{folder}/{name}" for folder in path.split(":"))
    return next((file for file in files if os.path.isfile(file) and os.access(file, os.X_OK)), None)


def run(*arguments: str, stdin: Input = b"", timeout: float = ANSWER_TIME, check: bool = True) -> Done:
    try:
        done = machine.current().run([program(), *arguments], stdin=stdin, timeout=timeout, check=False)
    except FileNotFoundError:
        hint = f"{local_install_hint(program())}\nOr work without a container: pibox setup --native"
        raise Unreachable("no-engine", f"There is no `{program()}` on PATH. Nothing was changed.", hint) from None
    except TimedOut:
        raise no_answer(arguments[0], timeout) from None
    if check and done.status:
        raise failure(done)
    return done


def no_answer(request: str, timeout: float) -> Unreachable:
    machine.current().require()
    message = f"`{program()} {request}` gave no answer in {timeout:.0f} s."
    return Unreachable("engine-timeout", message, f"Check whether `{program()} info` answers.")


def failure(done: Done) -> StepFailed:
    require()
    return StepFailed("engine", f"`{program()} {done.command[1]}` failed: {done.stderr_tail}")


def require() -> None:
    """Raises if the engine does not answer, which tells "no" from "could not ask"."""
    done = run("version", "--format", "{{.Server.Version}}", check=False)
    if done.status:
        hint = "Start Docker, or choose an engine with DOCKER_HOST or `docker context use`. Then run this again."
        raise Unreachable("no-engine", f"No Docker engine answers. {done.stderr_tail}", hint)


def pull(reference: str) -> str | None:
    """Returns the reason if the image cannot be pulled."""
    log.info("Pulling %s", reference)
    if not (done := run("pull", "--quiet", reference, timeout=PULL_TIME, check=False)).status:
        return None
    require()
    return done.stderr_tail or "The engine gave no reason."


def image_id_of(name: str) -> str | None:
    done = run("image", "inspect", "--format={{.Id}}", name, check=False)
    return None if done.status else image_id(done.text)


def inspect_command(*names: str) -> list[str]:
    """Inspects containers without the SDK, which takes longer to import than this takes to run."""
    return [program(), "container", "inspect", *names]


def inspected(done: Done) -> list[Container]:
    """Reads the output of `inspect_command`. Returns nothing unless every container exists."""
    return [] if done.status else [Container.parse(each) for each in json.loads(done.stdout)]
