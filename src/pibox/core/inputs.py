"""Records what a command reads, so that its result can be cached until any of that changes.

An input is a call of a module-level function with JSON arguments, and the digest of its result. To check the input,
pibox makes the same call again. Code that `up` depends on reads files and variables through this module, and a test
fails if it reads any other way. The function's module must import nothing slow.
"""

import hashlib
import json
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

DEPTH_LIMIT = 100  # of parsed data. The libraries that walk it would each fail in a way of their own
T = TypeVar("T")
Inputs = dict[str, str]
TREE_LIMIT = 200_000
NOT_WATCHED = {"__pycache__", "node_modules", ".git"}
_inputs: ContextVar[Inputs | None] = ContextVar("inputs", default=None)
_WARNED = "warned"


def require_shallow(data: object, depth: int = 0) -> None:
    """Raises RecursionError, as a parser does for still deeper data."""
    if depth > DEPTH_LIMIT:
        raise RecursionError
    for item in data.values() if isinstance(data, dict) else data if isinstance(data, list) else ():
        if isinstance(item, dict | list):
            require_shallow(item, depth + 1)


class _NoticeWarnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if (inputs := _inputs.get()) is not None:
            inputs[_WARNED] = ""


@contextmanager
def recording() -> Iterator[None]:
    log, handler, token = logging.getLogger("pibox"), _NoticeWarnings(logging.WARNING), _inputs.set({})
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        _inputs.reset(token)


def recorded() -> Inputs | None:
    """Returns the inputs so far. After a warning it returns None, because a cached result would not repeat it."""
    inputs = _inputs.get()
    return None if inputs is None or _WARNED in inputs else inputs


def unchanged(inputs: Inputs, machine: object) -> bool:
    for call, digest in inputs.items():
        takes_machine, module, name, *arguments = json.loads(call)
        if takes_machine:
            arguments.insert(0, machine)
        if digest_of(getattr(import_module(module), name)(*arguments)) != digest:
            return False
    return True


def read(function: Callable[..., T], *arguments: Any) -> T:
    """Makes the call, and records it."""
    return _record(_call(function, *arguments), function(*arguments))


def read_on(machine: object, function: Callable[..., T], *arguments: Any) -> T:
    """The same for a function whose first argument is the machine that the command works on."""
    return record_on(function, *arguments, result=function(machine, *arguments))


def record_on(function: Callable[..., T], *arguments: Any, result: T) -> T:
    """Records what such a function would return, without calling it."""
    return _record(_call(function, *arguments, takes_machine=True), result)


def _record(call: str, result: T) -> T:
    """The first result counts, so a change during the command is noticed later."""
    if (inputs := _inputs.get()) is not None:
        inputs.setdefault(call, digest_of(result))
    return result


def take_out(function: Callable[..., object]) -> dict[str, str]:
    """For a caller that checks these inputs itself. Returns the digest of each result, by the function's one argument.

    An input whose result was None stays in the recording.
    """
    taken, inputs = {}, recorded() or {}
    for call, digest in [*inputs.items()]:
        _, module, name, *arguments = json.loads(call)
        if (module, name) == (function.__module__, function.__name__) and digest != digest_of(None):
            taken[arguments[0]] = inputs.pop(call)
    return taken


def variable(name: str) -> str | None:
    return read(_variable, name)


def variables_starting_with(prefix: str) -> dict[str, str]:
    """The prefix is in lower case, and matches any."""
    return read(_variables_starting_with, prefix)


def real_path(path: str | Path) -> Path:
    """Follows links. It also records whether anything is there."""
    return Path(read(_place, str(path))[0])


def watch(file: Path) -> Path:
    """Call this before reading a file, or listing a folder. The file need not exist."""
    if _inputs.get() is not None:
        read(fingerprint, str(file))
    return file


def watch_tree(folder: Path) -> Path:
    if _inputs.get() is not None:
        read(_tree_fingerprint, str(folder))
    return folder


def wrote(file: Path) -> None:
    """pibox's own change to a file that it has read is no reason to run again."""
    if (inputs := _inputs.get()) and inputs.pop(_call(fingerprint, str(file)), None):
        watch(file)


def fingerprint(path: str) -> str:
    """Changes when the file does, or when a link on the way to it leads elsewhere."""
    return f"{os.path.realpath(path)} {_last_change(path)}"


def _tree_fingerprint(top: str) -> list[str]:
    parts = [os.path.realpath(top) if os.path.isdir(top) else fingerprint(top)]
    for parent, folders, files in os.walk(top):
        folders[:] = sorted(set(folders) - NOT_WATCHED)
        if len(parts) > TREE_LIMIT or parent.count("/") - top.count("/") > DEPTH_LIMIT:
            return [*parts, os.urandom(8).hex()]  # too large to watch, so it always counts as changed
        # A folder's own times are left out, because they move with what is not watched in it.
        parts += [_link(f"{parent}/{name}") for name in folders]
        parts += [f"{_link(path)} {_last_change(path)}" for path in (f"{parent}/{name}" for name in sorted(files))]
    return parts


def _link(path: str) -> str:
    return f"{path} -> {os.readlink(path)}" if os.path.islink(path) else path


def _last_change(path: str) -> str:
    try:
        found = os.stat(path)
    except OSError:
        return "absent"
    return f"{found.st_ino} {found.st_size} {found.st_ctime_ns}"


def _variable(name: str) -> str | None:
    return os.environ.get(name)


def _variables_starting_with(prefix: str) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.lower().startswith(prefix)}


def _place(path: str) -> tuple[str, bool]:
    return os.path.realpath(path), os.path.exists(path)


def _call(function: Callable[..., Any], *arguments: Any, takes_machine: bool = False) -> str:
    return json.dumps([takes_machine, function.__module__, function.__name__, *arguments])


def digest_of(*values: object) -> str:
    """Returns a digest of JSON values. It holds no name of a class or a field, so renaming one changes nothing."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
