"""Tables as text, for a terminal or a pipe."""

import shutil
import sys

from rich.console import Console, RenderableType
from rich.text import Text


def rendered(*parts: RenderableType) -> str:
    # Off a terminal nothing is wrapped, so that grep finds a name beside what belongs to it.
    console = Console(width=shutil.get_terminal_size().columns if sys.stdout.isatty() else 10_000, highlight=False)
    with console.capture() as captured:
        for part in parts:
            console.print(part, soft_wrap=isinstance(part, Text))
    return "\n".join(line.rstrip() for line in captured.get().splitlines())
