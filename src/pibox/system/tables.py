"""Tables, and the progress of several hosts or runs, for a terminal or a pipe."""

import logging
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

from rich import box
from rich.console import Console, RenderableType
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from pibox.system.console import printable, tell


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


class LiveLines(logging.Handler):
    """Shows a live line for each name on a terminal. Elsewhere it prints each message with its name."""

    def __init__(self, names: list[str], whose: Callable[[], str], *, only_live: str = "") -> None:
        """`whose` names the sender of a message. The messages of the logger `only_live` are too many to print."""
        super().__init__()
        self.lines, self.width = dict.fromkeys(names, "Waiting"), max(map(len, names))
        self.whose, self.only_live = whose, only_live
        self.live = Live(self, console=Console(stderr=True), transient=True) if sys.stderr.isatty() else None

    def __rich__(self) -> Text:
        lines = (f"{name:<{self.width}}  {printable(line)}" for name, line in [*self.lines.items()])
        return Text("\n".join(lines), no_wrap=True, overflow="ellipsis")

    def show(self, name: str, line: str, *, lasting: bool = False) -> None:
        self.lines[name] = line.partition("\n")[0]
        if lasting or not self.live:
            tell(f"{name:<{self.width}}  {line}")

    def emit(self, record: logging.LogRecord) -> None:
        if self.live or record.name != self.only_live:
            message = ("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()
            self.show(self.whose(), message, lasting=record.levelno != logging.INFO)

    @contextmanager
    def showing(self) -> Iterator[None]:
        log = logging.getLogger("pibox")
        before, log.handlers = log.handlers, [self]
        try:
            with self.live or nullcontext():
                yield
        finally:
            log.handlers = before
