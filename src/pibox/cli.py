"""The `pibox` command."""

import sys
from typing import TYPE_CHECKING, NoReturn

from pibox import hot
from pibox.output.console import present
from pibox.workspace import find_workspace

if TYPE_CHECKING:
    from invoke.collection import Collection


def main(namespace: "Collection | None" = None) -> NoReturn:
    debug = sys.argv[1:2] == ["--debug"]
    name, *arguments = sys.argv[1 + debug :] or ["--help"]
    # After `pi`, --help is for pi.
    if name in hot.PROGRAMS and (name == "pi" or arguments not in (["--help"], ["-h"])):
        sys.exit(hot.enter(name, arguments, debug=debug))
    if name == "up" and arguments in ([], ["--json"]):
        sys.exit(present(lambda: hot.up(find_workspace()), as_json=bool(arguments), debug=debug))
    from pibox.program import run_program

    sys.exit(run_program(namespace))
