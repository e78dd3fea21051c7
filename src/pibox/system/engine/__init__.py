"""The container engine of one machine. The fast path imports this module, so the SDK is imported only when used."""

from __future__ import annotations

import json
import logging
import os
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING

from pibox.core import inputs
from pibox.core.errors import BadInput, StepFailed, Unreachable
from pibox.core.install_hints import local_install_hint
from pibox.core.paths import BOX_HOME, ENTER
from pibox.core.process import Done, Input, TimedOut, heartbeat
from pibox.system.engine.objects import EngineInfo, image_id, parse
from pibox.system.exec import Exec
from pibox.system.machine import Machine

if TYPE_CHECKING:
    from pibox.system.engine.api import EngineApi


log = logging.getLogger(__name__)

ANSWER_TIME, PULL_TIME = 30, 1800


class Engine:
    """Its own command runs builds and commands in containers. `api` has its containers, images and volumes."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine

    @property
    def program(self) -> str:
        """On a host it is always `docker`, which may stand for Podman there."""
        if self.machine.host:
            return "docker"
        return _local_program(inputs.variable("PIBOX_ENGINE") or "", os.environ.get("PATH", ""))

    @cached_property
    def api(self) -> EngineApi:
        from pibox.system.engine.api import EngineApi

        return EngineApi(self)

    @cached_property
    def info(self) -> EngineInfo:
        if self.api.is_podman():  # only its CLI knows whether it talks to a virtual machine
            return parse(json.loads(self.run("info", "--format={{json .}}").stdout))
        return parse(self.api.info())

    @property
    def ids(self) -> tuple[int, int]:
        """The ids under which a container's files belong to the user. Rootless Docker maps the user to root."""
        return (0, 0) if self.info.is_rootless and not self.info.has_podman_cli else self.machine.ids

    def run(self, *arguments: str, stdin: Input = b"", timeout: float = ANSWER_TIME, check: bool = True) -> Done:
        try:
            done = self.machine.run([self.program, *arguments], stdin=stdin, timeout=timeout, check=False)
        except FileNotFoundError:
            hint = f"{local_install_hint(self.program)}\nOr work without a container: pibox setup --native"
            raise Unreachable("no-engine", f"There is no `{self.program}` on PATH.", hint, unchanged=True) from None
        except TimedOut:
            raise self.no_answer(arguments[0], timeout) from None
        if check and done.status:
            raise self.failure(done)
        return done

    def exec_in(self, container: str, *options: str) -> Exec:
        """Runs commands in a container, as the user that it was started with."""
        head, silence = [self.program, "exec", *options], partial(self.no_answer, "exec")
        return Exec(self.machine, head, [container], "--interactive", explain=self.failure, explain_silence=silence)

    def exec_as(self, ids: tuple[int, int], container: str, workdir: str = BOX_HOME, session: str = "-") -> Exec:
        """Runs commands in a container of pibox's image, once its entrypoint has finished."""
        return self.exec_in(container, "--user={}:{}".format(*ids), f"--workdir={workdir}").within(ENTER, session)

    def no_answer(self, request: str, timeout: float) -> Unreachable:
        self.machine.require()
        message = f"`{self.program} {request}` gave no answer in {timeout:.0f} s."
        return Unreachable("engine-timeout", message, f"Check whether `{self.program} info` answers.")

    def failure(self, done: Done) -> StepFailed:
        self.require()
        message = f"`{self.program} {done.command[1]}` failed: {done.stderr_tail}"
        return StepFailed("engine", message, detail=done.stderr_tail)

    def require(self) -> None:
        """Raises if the engine does not answer, which tells "no" from "could not ask"."""
        done = self.run("version", "--format", "{{.Server.Version}}", check=False)
        if done.status:
            hint = "Start Docker, or choose an engine with DOCKER_HOST or `docker context use`. Then run this again."
            raise Unreachable("no-engine", f"No Docker engine answers. {done.stderr_tail}", hint)

    def pull(self, reference: str) -> str | None:
        """Returns the reason if the image cannot be pulled."""
        log.info("Pulling %s", reference)
        with heartbeat(lambda: f"Pulling {reference}"):
            done = self.run("pull", "--quiet", reference, timeout=PULL_TIME, check=False)
        if not done.status:
            return None
        self.require()
        return done.stderr_tail or "The engine gave no reason."


@cache
def engine_on(machine: Machine) -> Engine:
    """There is one for each machine, so a command connects to it once."""
    return Engine(machine)


def image_id_on(machine: Machine, name: str) -> str | None:
    done = engine_on(machine).run("image", "inspect", "--format={{.Id}}", name, check=False)
    return None if done.status else image_id(done.text)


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
