"""The container engine, through its CLI: whatever engine `docker` or `podman` talks to is pibox's too."""

import json
import os
import subprocess
from functools import cache
from typing import IO, Any

from pibox import machine
from pibox.errors import BadInput, PiboxError, StepFailed, Unreachable
from pibox.install_hints import local_install_hint

ANSWER_TIME = 30


def program() -> str:
    """On a host it is `docker`, whatever stands behind that there."""
    return (
        "docker"
        if machine.current().host
        else _own_program(os.environ.get("PIBOX_ENGINE", ""), os.environ.get("PATH", ""))
    )


@cache
def _own_program(named: str, path: str) -> str:
    if named not in ("", "docker", "podman"):
        raise BadInput("config", "PIBOX_ENGINE must be docker or podman.", "Correct or unset it.")
    found = {
        name: [f"{folder}/{name}" for folder in path.split(":") if os.access(f"{folder}/{name}", os.X_OK)]
        for name in ("docker", "podman")
    }
    if named or not found["podman"] or not found["docker"]:
        return named or ("podman" if found["podman"] else "docker")
    with open(found["docker"][0], "rb") as file:  # Podman's stand-in is a link, or a script of a few lines
        start = file.read(512)
    is_stand_in = os.path.samefile(found["docker"][0], found["podman"][0]) or (
        start[:2] == b"#!" and b"podman" in start
    )
    return "podman" if is_stand_in else "docker"


def argv(*arguments: str) -> list[str]:
    """For a command that streams."""
    return [*machine.current().prefix(), program(), *arguments]


def run(
    *arguments: str, stdin: bytes | IO[bytes] = b"", timeout: float = ANSWER_TIME
) -> subprocess.CompletedProcess[bytes]:
    try:
        return machine.current().run([program(), *arguments], stdin=stdin, timeout=timeout)
    except FileNotFoundError:
        hint = f"{local_install_hint(program())}\nOr work without a container: pibox setup --native"
        raise Unreachable("no-engine", f"There is no `{program()}` on PATH. Nothing was changed.", hint) from None
    except subprocess.TimeoutExpired:
        machine.current().require()
        message = f"`{program()} {arguments[0]}` gave no answer in {timeout:.0f} s."
        raise Unreachable("engine-timeout", message, f"See whether `{program()} info` answers.") from None


def docker(*arguments: str, stdin: bytes | IO[bytes] = b"", timeout: float = ANSWER_TIME) -> str:
    done = run(*arguments, stdin=stdin, timeout=timeout)
    if done.returncode:
        raise failure(arguments[0], done)
    return done.stdout.decode("utf-8", "replace").strip()


def failure(command: str, done: subprocess.CompletedProcess[bytes]) -> PiboxError:
    require()
    return StepFailed("engine", f"`{program()} {command}` failed: {complaint(done)}")


def complaint(done: subprocess.CompletedProcess[bytes]) -> str:
    """Without the log lines that Podman puts before its error."""
    said = (done.stderr or done.stdout).decode("utf-8", "replace").strip()
    return ("\n".join(line for line in said.splitlines() if not line.startswith('time="')) or said)[-1500:]


def require() -> None:
    done = run("version", "--format", "{{.Server.Version}}")
    if done.returncode:
        raise Unreachable(
            "no-engine",
            f"No Docker engine answers. {complaint(done)}",
            "Start one, or name one with DOCKER_HOST or `docker context use`. Then run this again.",
        )


def inspect(kind: str, name: str) -> dict[str, Any] | None:
    """None only where the engine answers and has no such object."""
    done = run(kind, "inspect", "--", name)
    if done.returncode:
        require()
        return None
    found = dict(json.loads(done.stdout)[0])
    return None if kind == "volume" and found["Name"] != name else found  # Podman also answers to the start of a name


def inspect_all(kind: str, names: list[str]) -> list[dict[str, Any]]:
    """Without any that has gone meanwhile."""
    return list(json.loads(run(kind, "inspect", *names).stdout or "[]") or []) if names else []


def mount_option(**fields: str) -> str:
    """--mount is read as CSV, so quoting carries commas and quotes in a path."""
    if program() == "podman":
        fields.pop("volume-nocopy", None)
        fields |= {"ro": fields.pop("readonly")} if "readonly" in fields else {}
    return "--mount=" + ",".join('"' + f"{key}={value}".replace('"', '""') + '"' for key, value in fields.items())
