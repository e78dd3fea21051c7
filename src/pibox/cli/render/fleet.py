"""The progress and the results of several hosts."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.text import Text

from pibox.cli.render.console import Result, as_json, printable, tell
from pibox.cli.render.tables import plain_table, rendered
from pibox.core.errors import BadInput, PiboxError, StepFailed, Unreachable
from pibox.system import machine

VERDICTS = {2: "REFUSED", 3: "NO ANSWER"}


class Progress(logging.Handler):
    """Shows a live line for each host on a terminal. Elsewhere it prints each message with its host's name."""

    def __init__(self, names: list[str]) -> None:
        super().__init__()
        self.lines, self.width = dict.fromkeys(names, "Waiting"), max(map(len, names))
        self.live = Live(self, console=Console(stderr=True), transient=True) if sys.stderr.isatty() else None

    def __rich__(self) -> Text:
        lines = (f"{name:<{self.width}}  {printable(line)}" for name, line in self.lines.items())
        return Text("\n".join(lines), no_wrap=True, overflow="ellipsis")

    def show(self, name: str, line: str, *, lasting: bool = False) -> None:
        self.lines[name] = line.partition("\n")[0]
        if lasting or not self.live:
            tell(f"{name:<{self.width}}  {line}")

    def emit(self, record: logging.LogRecord) -> None:
        is_warning = record.levelno >= logging.WARNING
        message = ("warning: " if is_warning else "") + record.getMessage()
        self.show(machine.current().host or "", message, lasting=record.levelno != logging.INFO)

    @contextmanager
    def showing(self) -> Iterator[None]:
        log = logging.getLogger("pibox")
        before, log.handlers = log.handlers, [self]
        try:
            with self.live or nullcontext():
                yield
        finally:
            log.handlers = before


def fleet_result(results: dict[str, Result]) -> Result:
    table = plain_table("Host", "Result", "")
    details = []
    for name, result in results.items():
        error = result.error
        verdict = Text("ok", "green") if not error else Text(VERDICTS.get(error.status, "FAILED"), "bold red")
        summary = " ".join(filter(None, [result.summary, error.message.partition("\n")[0] if error else ""]))
        table.add_row(Text(name), verdict, Text(printable(summary)))
        output = [result.text if error or not result.summary else "", *([error.message, error.hint] if error else [])]
        if text := "\n".join(filter(None, output)):
            details.append(f"== {name}\n{text if not error else printable(text)}")
    hosts: list[dict[str, Any]] = [{"name": name, **as_json(result)} for name, result in results.items()]
    return Result("\n\n".join([*details, rendered(table)]), {"hosts": hosts}, _worst(results))


def _worst(results: dict[str, Result]) -> PiboxError | None:
    errors = {name: result.error for name, result in results.items() if result.error}
    statuses = {error.status for error in errors.values()}
    kind = next((kind for kind in (BadInput, StepFailed, Unreachable) if kind.status in statuses), StepFailed)
    return kind("hosts", f"{len(errors)} of {len(results)} hosts failed: {', '.join(errors)}.") if errors else None
