"""An operation on an engine. Only a command on the same engine can settle it."""

from dataclasses import dataclass, field

from pibox.core.errors import Unreachable
from pibox.core.operation import Operation
from pibox.system.engine.info import engine_info


@dataclass
class EngineOperation(Operation):
    engine: str = field(default_factory=lambda: engine_info().id, kw_only=True)

    def is_within_reach(self) -> bool:
        try:
            return engine_info().id == self.engine
        except Unreachable:
            return False
