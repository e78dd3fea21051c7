"""An operation on an engine. Only a command on the same engine can settle it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Self

from pibox.core.errors import Unreachable
from pibox.core.operation import Operation
from pibox.system.engine.docker_cli import Engine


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
