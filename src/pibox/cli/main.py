"""The `pibox` command."""

import atexit
import gc
import sys
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from invoke.collection import Collection


def main(namespace: "Collection | None" = None) -> NoReturn:
    # Imports make many objects and no garbage. Looking for it, also at the exit, would take a third of the time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # The docker SDK does without this module, which would import paramiko and Invoke. pibox has its own connection.
    sys.modules["docker.transport.sshconn"] = None  # type: ignore[assignment]
    sys.exit(_run(namespace))


def _run(namespace: "Collection | None") -> int:
    from pibox.cli import everyday

    debug = sys.argv[1:2] == ["--debug"]
    name, *words = sys.argv[2 if debug else 1 :] or ["--help"]
    if name in everyday.SWITCHES and (status := everyday.run_words(name, words, debug=debug)) is not None:
        return status
    from pibox.cli.invoke_program import run_program

    return run_program(namespace)
