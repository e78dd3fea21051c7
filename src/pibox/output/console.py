"""Progress, questions, results, and the one handler of errors."""

import json
import logging
import re
import signal
import sys
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

from pibox.errors import Interrupted, PiboxError, StepFailed

SCHEMA = 1


class Result(NamedTuple):
    """One result gives both the text and --json."""

    text: str = ""
    fields: dict[str, Any] | None = None
    error: PiboxError | None = None
    status: int = 0

    def then(self, later: "Result") -> "Result":
        """Of two steps in one command."""
        text = "\n\n".join(filter(None, [self.text, later.text]))
        return Result(text, {**(self.fields or {}), **(later.fields or {})}, self.error or later.error)


def printable(text: str) -> str:
    """A package or the agent wrote some of what is shown, and must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", re.sub(r"\x1b\[[\d;]*m", "", text))


def tell(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


class _Progress(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


def ask(question: str) -> bool | None:
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return None
    print(printable(question), end=" [y/N] ", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def present(command: Callable[[], Result], *, as_json: bool = False, debug: bool = False, own: int = 0) -> int:
    """Runs a command, shows its result or error, and gives the exit status: `own`, if set, for any error."""
    log = logging.getLogger("pibox")
    log.handlers, log.propagate = [_Progress()], False
    log.setLevel(logging.DEBUG if debug else logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that clean-up runs as for Ctrl-C
    try:
        result = command()
    except (Exception, KeyboardInterrupt) as error:
        if debug:
            traceback.print_exc()
        expected = _as_expected(error)
        result = Result(fields=expected.fields, error=expected)
    _show(result, as_json)
    if result.error is None:
        return result.status
    return own if own and not isinstance(result.error, Interrupted) else result.error.status


def _as_expected(error: BaseException) -> PiboxError:
    if isinstance(error, PiboxError):
        return error
    if isinstance(error, KeyboardInterrupt):
        hint = "The last good image, lock and box are kept. Run the command again to finish."
        return Interrupted("interrupted", "Interrupted.", hint)
    if isinstance(error, OSError):
        return StepFailed("os", f"{error.filename}: {error.strerror}." if error.filename else f"{error}.")
    return StepFailed("internal", f"pibox itself failed: {error!r}", "Run it again with --debug for the traceback.")


def _show(result: Result, as_json: bool) -> None:
    error = result.error
    if as_json:
        failure = {"error": {"code": error.code, "message": error.message, "hint": error.hint}} if error else {}
        print(json.dumps({"schema": SCHEMA, "ok": not error, **failure, **(result.fields or {})}, indent=2), flush=True)
        return
    if result.text:
        print(result.text, flush=True)
    if error:
        tell(f"pibox: {error.message}\n{error.hint}".strip())
