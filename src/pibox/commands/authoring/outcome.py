"""What an edit did."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class Edited:
    files: list[Path] = field(default_factory=list)  # that were written
    packages: dict[str, dict[str, Any]] = field(default_factory=dict)  # that came or went, with their `expect`
    approved: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
