"""The `pibox` command."""

import gc
import re
import sys
from typing import TYPE_CHECKING, NoReturn

from pibox.hot import entering
from pibox.hot.up import bringing_up
from pibox.output.console import present
from pibox.where import Where

if TYPE_CHECKING:
    from invoke.collection import Collection


def main(namespace: "Collection | None" = None) -> NoReturn:
    # Importing makes many objects and frees none. Looking for garbage then, and at exit, is a fifth of a short command.
    gc.set_threshold(100_000)
    status = _run(namespace)
    gc.freeze()
    sys.exit(status)


def _run(namespace: "Collection | None") -> int:
    debug = sys.argv[1:2] == ["--debug"]
    name, *arguments = sys.argv[1 + debug :] or ["--help"]
    # After `pi`, --help is for pi.
    if name in entering.PROGRAMS and (name == "pi" or arguments not in (["--help"], ["-h"])):
        return entering.enter(name, arguments, debug=debug)
    if name == "up" and (plain := re.fullmatch(r"(?:--host\0(\w[\w.-]*)\0)?(--json\0)?", "\0".join([*arguments, ""]))):
        where, work = Where(hosts=(plain[1],) if plain[1] else ()), bringing_up(locked=False, dry_run=False)
        return present(lambda: where.do(work), as_json=bool(plain[2]), debug=debug)
    from pibox.program import run_program

    return run_program(namespace)
