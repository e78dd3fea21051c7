"""The container engine, through the docker CLI: whatever engine `docker` talks to on the machine is pibox's too."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from pibox import machine
from pibox.errors import PiboxError, StepFailed, Unreachable

ANSWER_TIME = 30


def argv(*arguments: str) -> list[str]:
    """For a command that streams."""
    return [*machine.current().prefix(), "docker", *arguments]


def run(
    *arguments: str, stdin: bytes | IO[bytes] = b"", timeout: float = ANSWER_TIME
) -> subprocess.CompletedProcess[bytes]:
    try:
        return machine.current().run(["docker", *arguments], stdin=stdin, timeout=timeout)
    except FileNotFoundError:
        hint = "Install Docker (on Debian: sudo apt-get install docker.io), or do without: pibox setup --native"
        raise Unreachable("no-engine", "There is no `docker` on PATH. Nothing was changed.", hint) from None
    except subprocess.TimeoutExpired:
        machine.current().require()
        message = f"`docker {arguments[0]}` gave no answer in {timeout:.0f} s."
        raise Unreachable("engine-timeout", message, "See whether `docker info` answers.") from None


def docker(*arguments: str, stdin: bytes | IO[bytes] = b"", timeout: float = ANSWER_TIME) -> str:
    done = run(*arguments, stdin=stdin, timeout=timeout)
    if done.returncode:
        raise failure(arguments[0], done)
    return done.stdout.decode("utf-8", "replace").strip()


def failure(command: str, done: subprocess.CompletedProcess[bytes]) -> PiboxError:
    require()
    return StepFailed("engine", f"`docker {command}` failed: {complaint(done)}")


def complaint(done: subprocess.CompletedProcess[bytes]) -> str:
    return (done.stderr or done.stdout).decode("utf-8", "replace").strip()[-1500:]


def require() -> None:
    done = run("version", "--format", "{{.Server.Version}}")
    if done.returncode:
        raise Unreachable(
            "no-engine",
            f"No Docker engine answers. {complaint(done)}",
            "Start one, or name one with DOCKER_HOST or `docker context use`. Then run this again.",
        )


def is_in_a_vm() -> bool:
    """Then the engine's "host" is that virtual machine, and not the user's."""
    return docker("info", "--format={{.OperatingSystem}}").startswith(("Docker Desktop", "OrbStack"))


def inspect(kind: str, name: str) -> dict[str, Any] | None:
    """None only where the engine answers and has no such object."""
    done = run(kind, "inspect", "--", name)
    if done.returncode:
        require()
        return None
    return dict(json.loads(done.stdout)[0])


def inspect_all(kind: str, names: list[str]) -> list[dict[str, Any]]:
    """Without any that has gone meanwhile."""
    return list(json.loads(run(kind, "inspect", *names).stdout or "[]")) if names else []


@contextmanager
def throwaway_name(purpose: str) -> Iterator[str]:
    """For a container that must not outlive this block, whatever ends it. Its anonymous volumes go with it."""
    name = f"pibox-{purpose}-{os.urandom(6).hex()}"
    try:
        yield name
    finally:
        run("rm", "--force", "--volumes", name)


def mount_option(**fields: str) -> str:
    """--mount is read as CSV, so quoting carries commas and quotes in a path."""
    return "--mount=" + ",".join('"' + f"{key}={value}".replace('"', '""') + '"' for key, value in fields.items())
