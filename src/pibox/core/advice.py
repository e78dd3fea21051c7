"""Commands that a message tells the user to run. Each holds its target, so it never acts on the wrong box."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

WITHOUT_BOX = ("lock", "login")  # all boxes of a workspace share the lock and the logins
ON_A_CLUSTER = (
    *("setup", "up", "recreate", "down", "status", "verify", "logs", "pi", "shell", "exec", "forward"),
    *("cp", "backup", "restore", "settings", "usage", "run", "runs", "compare"),
)


class Selection(NamedTuple):
    native: bool = False
    host: str | None = None
    box: str | None = None
    cluster: str | None = None

    def flags(self) -> list[str]:
        if self.cluster:
            return ["--cluster", self.cluster]
        flags = ["--host", self.host] if self.host else ["--native"] if self.native else []
        return [*flags, "--box", self.box] if self.box else flags


class Advice(NamedTuple):
    command: str
    arguments: tuple[str, ...]
    target: Selection

    def for_box(self, box: str | None) -> "Advice":
        return self._replace(target=self.target._replace(box=box))

    def __str__(self) -> str:
        target = self.target._replace(box=None) if self.command in WITHOUT_BOX else self.target
        target = target._replace(cluster=None) if self.command not in ON_A_CLUSTER else target
        return shlex.join(["pibox", self.command, *target.flags(), *self.arguments])


_selected: ContextVar[Selection | None] = ContextVar("selected", default=None)


def selected() -> Selection:
    return _selected.get() or Selection()


@contextmanager
def selecting(target: Selection) -> Iterator[None]:
    """Applies to this thread only, so that hosts can be worked on side by side."""
    token = _selected.set(target)
    try:
        yield
    finally:
        _selected.reset(token)


def advise(command: str, *arguments: str) -> Advice:
    """Returns a command for the target that pibox is working on."""
    return Advice(command, arguments, selected())
