"""Progress, questions, results, and the one handler of errors."""

import io
import json
import logging
import os
import re
import signal
import sys
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from pibox.core import effects
from pibox.core.errors import BadInput, Interrupted, PiboxError, StepFailed

SCHEMA = 1
SECRET_LIMIT = 2**16
unread: list[str] = []  # the warnings and notes since the last question
ESCAPE_CODE = (
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)"  # for the cursor and colours, or the window
)


class Result(NamedTuple):
    """One result gives both the text and --json."""

    text: str = ""
    fields: dict[str, Any] | None = None
    error: PiboxError | None = None
    status: int = 0
    summary: str = ""  # replaces the text in a table of several hosts

    def then(self, later: "Result") -> "Result":
        """Joins the results of two steps of one command."""
        text = "\n\n".join(filter(None, [self.text, later.text]))
        fields = {**(self.fields or {}), **(later.fields or {})}
        return Result(text, fields, self.error or later.error, later.status, later.summary or self.summary)


def printable(text: str) -> str:
    """Removes control characters, because a package or the agent may have written the text."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", re.sub(ESCAPE_CODE, "", text))


def show_line(text: str) -> None:
    try:
        print(printable(text), flush=True)
    except BrokenPipeError:  # a reader such as `head` has seen enough
        _drop_output()
        sys.exit(0)


def _drop_output() -> None:
    """Otherwise Python would try to write it again when it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def tell(text: str) -> None:
    sys.stderr.write(f"{printable(text)}\n")  # in one write, because several hosts share the stream
    sys.stderr.flush()


def note(text: str) -> None:
    """Like a warning, a note is repeated inside pi's screen."""
    logging.getLogger("pibox").info("note: %s", text)
    unread.append(printable(text))


class _Progress(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        is_warning = record.levelno >= logging.WARNING
        tell(text := ("warning: " if is_warning else "") + record.getMessage())
        if is_warning:
            unread.append(printable(text))


def can_ask() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def ask(question: str) -> bool | None:
    return answer_to(f"{question} [y/N]").lower() in ("y", "yes") if can_ask() else None


def answer_to(question: str) -> str:
    unread.clear()  # the user reads the screen now
    print(printable(question), end=" ", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip()


def read_secret(name: str) -> str:
    """Reads from a prompt that shows nothing, or else from stdin."""
    if not sys.stdin.isatty():
        return sys.stdin.buffer.read(SECRET_LIMIT).decode("utf-8-sig", "replace").strip()
    import getpass  # the fast path has no use for it

    with suppress(EOFError):
        return getpass.getpass(f"{name} (it is not shown): ").strip()
    return ""


def present(command: Callable[[], Result], *, as_json: bool = False, debug: bool = False, own: int = 0) -> int:
    """Runs a command, shows its result, and returns the exit status. If `own` is set, it is the status of any error."""
    log = logging.getLogger("pibox")
    unread.clear()
    log.handlers, log.propagate = [_Progress()], False
    log.setLevel(logging.DEBUG if debug else logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that clean-up runs as for Ctrl-C
    result = outcome(command)
    try:
        _show(result, as_json)
    except OSError as error:
        _drop_output()
        if not isinstance(error, BrokenPipeError):  # a reader such as `head` may leave early
            result = Result(error=StepFailed("os", f"Could not write to standard output: {error.strerror}."))
        _show(Result(error=result.error), in_json=False)
    if result.error is None:
        return result.status
    return own if own and not isinstance(result.error, Interrupted) else result.error.status


def outcome(command: Callable[[], Result]) -> Result:
    """Runs a command, and returns an error as a result. The error says what the command had done by then."""
    with effects.collecting() as done:
        try:
            return command()
        except (Exception, KeyboardInterrupt) as error:
            if logging.getLogger("pibox").isEnabledFor(logging.DEBUG):
                traceback.print_exc()
            expected = _as_expected(error)
            if isinstance(expected, Interrupted):
                expected.message = " ".join([expected.message, *(effect.sentence for effect in done.values())])
            elif news := [effect.sentence for effect in done.values() if effect.is_news]:
                expected.hint = " ".join([*news, expected.hint]).strip()
            elif expected.unchanged:
                expected.hint = f"Nothing was changed. {expected.hint}".strip()
            return Result(fields=expected.fields, error=expected)


def _as_expected(error: BaseException) -> PiboxError:
    if isinstance(error, PiboxError):
        return error
    if isinstance(error, KeyboardInterrupt):
        return Interrupted("interrupted", "Interrupted.", "If it had not finished, run the same command again.")
    if isinstance(error, FileNotFoundError) and not error.filename and not os.path.exists(os.environ.get("PWD", ".")):
        folder = os.environ["PWD"]
        return BadInput("os", f"The current folder {folder} has been deleted.", "Change to a folder that exists.")
    if isinstance(error, OSError):
        return StepFailed("os", f"{error.filename}: {error.strerror}." if error.filename else f"{error}.")
    return StepFailed(
        "internal", f"pibox hit a bug of its own: {error!r}", "Run the command again with --debug to see the traceback."
    )


def as_json(result: Result) -> dict[str, Any]:
    error = result.error
    failure = {"error": {"code": error.code, "message": error.message, "hint": error.hint}} if error else {}
    return {"ok": not error, **failure, **(result.fields or {})}


def _show(result: Result, in_json: bool) -> None:
    error = result.error
    if in_json:
        print(json.dumps({"schema": SCHEMA, **as_json(result)}, indent=2), flush=True)
        return
    if result.text:
        if isinstance(sys.stdout, io.TextIOWrapper):  # a patch or a file's name may hold any bytes
            sys.stdout.reconfigure(errors="surrogateescape")
        print(result.text, flush=True)
    if error:
        tell(f"pibox: {error.message}\n{error.hint}".strip())


def labelled(rows: Iterable[tuple[str, str]]) -> str:
    return printable("\n".join(f"{label:<10} {value}" for label, value in rows))
