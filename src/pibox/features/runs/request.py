"""Checks what `pibox run` was asked for, before anything is built or started."""

import itertools
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from pibox.core import times
from pibox.core.errors import BadInput
from pibox.core.paths import user_path
from pibox.features.runs.records import NAME

RUN_LIMIT, CHECK_LIMIT, RETRY_LIMIT, TEXT_LIMIT = 200, 20, 10, 2**20
DEFAULT_TIMEOUT = "2h"
LONGEST = 7 * 86400
OWN_FLAGS = {
    "--mode": "A run reads pi's events itself, so it takes no --mode.",
    "--session-dir": "A run keeps its transcript itself, so it takes no --session-dir.",
    "--api-key": "--api-key would store your key with the run. List its variable in box.pass_env instead.",
}


class RunRequest(NamedTuple):
    prompts: list[str]  # one for each run
    name: str | None
    pi_arguments: list[str]
    checks: list[str]
    timeout: float
    max_cost: float | None
    jobs: int
    retries: int = 0
    start: str | None = None  # the ref that --from names
    trial: str = ""  # see RunBatch
    reset: Sequence[str] = ()

    def require_valid(self, *, has_checks: bool) -> None:
        if len(self.prompts) > RUN_LIMIT:
            raise BadInput("usage", f"That makes {len(self.prompts):,} runs, and the limit is {RUN_LIMIT}.")
        if self.name is not None and not re.fullmatch(NAME, f"{self.name}-{RUN_LIMIT}"):
            raise BadInput("usage", "A run's name is up to 36 of a-z, 0-9, _ and -, and starts with a letter or digit.")
        if len(self.checks) > CHECK_LIMIT or not all(map(str.strip, self.checks)):
            raise BadInput("usage", f"--check needs a command, and can be given up to {CHECK_LIMIT} times.")
        if self.retries and not has_checks:
            raise BadInput("usage", "--retries sends a failed check back to the agent, so it needs a --check.")
        for word in self.pi_arguments:
            if refusal := OWN_FLAGS.get(word.partition("=")[0]):
                raise BadInput("usage", refusal)


def prompts_of(prompt: str | None, tasks: str | None, count: int) -> list[str]:
    if (prompt is None) == (tasks is None):
        example = 'For example: pibox run "Fix the failing tests"'
        raise BadInput("usage", "run needs either a prompt or --tasks FILE.", example)
    if not 1 <= count <= RUN_LIMIT:
        raise BadInput("usage", f"--count must be from 1 to {RUN_LIMIT}.")
    texts = [text.strip() for text in (_lines_of(tasks) if tasks is not None else [str(prompt)]) if text.strip()]
    if not texts:
        raise BadInput("usage", "The prompt is empty." if tasks is None else f"{tasks} has no task.")
    return [text for text in texts[: RUN_LIMIT + 1] for _ in range(count)]


def _lines_of(file: str) -> list[str]:
    try:
        with open(0 if file == "-" else user_path(file), "rb", closefd=file != "-") as source:
            content = source.read(TEXT_LIMIT + 1)
    except OSError as error:
        raise BadInput("usage", f"--tasks names {file}, which cannot be read: {error.strerror}.") from None
    if len(content) > TEXT_LIMIT:
        raise BadInput("usage", f"{file} is over the limit of 1 MiB.")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise BadInput("usage", f"{file} is not UTF-8 text.", "Save it as UTF-8.")
    return re.split(r"[\r\n]+", text)


def seconds_of(timeout: str) -> float:
    seconds = times.seconds_in(f"{timeout}s" if timeout[-1:].isdigit() else timeout)
    if not seconds or seconds > LONGEST:
        message = f"--timeout {timeout} is not a duration of up to 7 days."
        raise BadInput("usage", message, "For example: 90s, 30m or 1h30m")
    return seconds


def retries_of(text: str | None) -> int:
    if text is not None and not (text.isdecimal() and int(text[:9]) <= RETRY_LIMIT):
        raise BadInput("usage", f"--retries must be from 0 to {RETRY_LIMIT}.")
    return int(text or 0)


def dollars_of(text: str | None) -> float | None:
    if text is not None and not (re.fullmatch(r"\$?\d{0,9}\.?\d+", text, re.ASCII) and float(text.lstrip("$"))):
        raise BadInput("usage", f"--max-cost {text} is not an amount of US dollars above 0.", "For example: 2.50")
    return None if text is None else float(text.lstrip("$"))


def names_for(request: RunRequest, taken: Collection[str]) -> list[str]:
    """A name that the user has chosen must be free. One that is made from a prompt gets a number until it is."""
    if request.name:
        count = len(request.prompts)
        names = [f"{request.name}-{number + 1}" for number in range(count)] if count > 1 else [request.name]
        if clash := next((name for name in names if name in taken), None):
            hint = f"Choose another name. `pibox runs --discard {clash}` deletes an old run together with its branch."
            raise BadInput("name-taken", f"There is already a run or a branch named pibox/{clash}.", hint)
        return names
    names = []
    for prompt in request.prompts:
        stem = "-".join(re.findall(r"[a-z0-9]+", prompt[:200].lower())[:4])[:30].strip("-") or "task"
        plain = [stem] if request.prompts.count(prompt) == 1 else []
        numbered = (f"{stem}-{number}" for number in itertools.count(2 if plain else 1))
        names.append(next(name for name in itertools.chain(plain, numbered) if name not in taken and name not in names))
    return names
