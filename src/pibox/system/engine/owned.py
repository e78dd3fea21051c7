"""The only code that deletes anything from an engine.

An object is pibox's own if it has the exact name that pibox asked for, and pibox's label. Both are checked here and
not left to the engine: Podman joins filters with OR, and takes the start of a volume's name for the whole.
"""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

from pibox.core.errors import StepFailed, Unreachable
from pibox.core.operation import Operation
from pibox.system.engine import Engine, spec
from pibox.system.engine.api import Missing
from pibox.system.engine.labels import HELPER, IMAGE
from pibox.system.engine.objects import Container
from pibox.system.engine.spec import ContainerSpec
from pibox.system.exec import Exec


@dataclass
class EngineOperation(Operation[Engine]):
    engine: str = field(default="", kw_only=True)  # its id

    @contextmanager
    def running(self, on: Engine) -> Iterator[Self]:
        self.engine = on.info.id
        with super().running(on):
            yield self

    def can_recover_on(self, on: Engine) -> bool:
        try:
            return on.info.id == self.engine
        except Unreachable:
            return False


def container(engine: Engine, label: str, name: str) -> Container | None:
    found = engine.api.container(name)
    return found if found and found.name == name and label in found.labels else None


def remove_container(engine: Engine, label: str, name: str, *, with_anonymous_volumes: bool = False) -> None:
    """Kills the container if it is running."""
    if found := container(engine, label, name):
        with suppress(Missing):  # by its id, in case another container has taken the name since the check
            engine.api.remove_container(found.id, with_anonymous_volumes=with_anonymous_volumes)


def has_volume(engine: Engine, label: str, name: str) -> bool:
    found = engine.api.volume(name)
    return bool(found and label in found.labels)


def create_volume(engine: Engine, label: str, name: str, value: str, more_labels: dict[str, str] | None = None) -> bool:
    """Returns False if a volume with that name exists already."""
    if engine.api.volume(name):
        return False
    # The engine does not mind if another pibox was faster.
    engine.api.create_volume(name, {label: value, **(more_labels or {})})
    return True


def remove_volume(engine: Engine, label: str, name: str) -> bool:
    if is_own := has_volume(engine, label, name):
        engine.api.remove_volume(name)
    return is_own


def create_network(engine: Engine, label: str, name: str, value: str) -> None:
    if not engine.api.network(name):
        engine.api.create_network(name, {label: value})


def remove_network(engine: Engine, label: str, name: str) -> None:
    if (found := engine.api.network(name)) and found.name == name and label in found.labels:
        engine.api.remove_network(name)


def untag(engine: Engine, tag: str, *, keep_layers: bool = True) -> bool:
    """Removes a tag, and the image if it has no other. Returns False if the image is not pibox's, or is in use."""
    with suppress(StepFailed):
        if (found := engine.api.image(tag)) and tag in found.tags and IMAGE in found.labels:
            engine.api.remove_image(tag, keep_layers=keep_layers)
            return True
    return False


@dataclass
class _Temporary(EngineOperation):
    name: str

    def needs_repeating(self) -> bool:
        """The engine may still create it, although the command that asked for it has been interrupted."""
        return True


class TemporaryContainer(_Temporary):
    kind = "helper"

    def finish_or_roll_back(self) -> str:
        with suppress(StepFailed):  # the engine may be removing it already
            remove_container(self.on, HELPER, self.name, with_anonymous_volumes=True)
        return ""


class TemporaryTag(_Temporary):
    kind = "tag"

    def finish_or_roll_back(self) -> str:
        untag(self.on, self.name)
        return ""


def remove_abandoned(engine: Engine) -> None:
    """Removes the helper containers and the unfinished images of commands that were killed."""
    TemporaryContainer.recover_abandoned(engine)
    TemporaryTag.recover_abandoned(engine)


@contextmanager
def throwaway(engine: Engine, purpose: str, wanted: ContainerSpec) -> Iterator[ContainerSpec]:
    """Names a container that must not outlive this block. Its anonymous volumes are removed with it."""
    named = replace(wanted, name=f"pibox-{purpose}-{os.urandom(6).hex()}", labels={HELPER: "1"})
    with TemporaryContainer(named.name).running(engine):
        yield named


def one_off(engine: Engine, purpose: str, wanted: ContainerSpec) -> Exec:
    """Runs each command in a new container, after the `command` of `wanted`. The container is then removed."""

    @contextmanager
    def container_for_one() -> Iterator[Exec]:
        with throwaway(engine, purpose, wanted) as named, spec.arguments(engine, named) as words:
            head, silence = [engine.program, "run", "--rm", "--log-driver=none"], partial(engine.no_answer, "run")
            # The CLI would pass a signal on, and the container's error would then hide the cause.
            yield Exec(
                engine.machine,
                head,
                words,
                "--interactive",
                explain_silence=silence,
                own_session=True,
                stop_signal=signal.SIGKILL,
            )

    return Exec(engine.machine, explain=engine.failure, for_each_command=container_for_one)
