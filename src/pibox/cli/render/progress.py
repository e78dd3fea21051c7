"""The progress of several hosts or runs at once."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.live import Live
from rich.text import Text

from pibox.cli.render.console import printable, tell


class Progress(logging.Handler):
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
