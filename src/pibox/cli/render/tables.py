"""Tables as text, for a terminal or a pipe."""

import shutil
import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.table import Column, Table
from rich.text import Text

from pibox.cli.render.console import printable


def plain_table(*headings: str, max_width: int | None = None) -> Table:
    columns = (Column(heading, overflow="fold", max_width=max_width) for heading in headings)
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)


def text_table(headings: Sequence[str], rows: Iterable[Iterable[object]]) -> Table:
    table = plain_table(*headings)
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else Text(printable(str(cell))) for cell in row))
    return table


def rendered(*parts: RenderableType) -> str:
    # Off a terminal nothing is wrapped, so that grep finds a name beside what belongs to it.
    console = Console(width=shutil.get_terminal_size().columns if sys.stdout.isatty() else 10_000, highlight=False)
    with console.capture() as captured:
        for part in parts:
            console.print(part, soft_wrap=isinstance(part, Text))
    return "\n".join(line.rstrip() for line in captured.get().splitlines())
