"""The user's command in a native install."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from pibox import kit, terminal
from pibox.native.state import State
from pibox.terminal import Session

# ssh carries no signal, and has only 255 for a command that one ended. So a shell stays, to be signalled and to report.
STAY = """
. "$0"; echo $$ >"$0"
trap : INT TERM HUP QUIT USR1 USR2
exec 3>&2 2>/dev/null
(exec "$@" 2>&3 3>&-)
exit $?
"""
SIGNAL = 'for _ in 1 2 3 4 5; do kill -s "$1" -- "-$(grep -x "[0-9]*" "$0")" && exit; sleep 1; done; exit 1'


def suspendable(state: State) -> list[str]:
    return [state.site.facts.python or "python3", "-IS", "-c", (kit.IMAGES / "bin/suspendable").read_text("utf-8")]


@contextmanager
def session_in(state: State, command: list[str], on_terminal: bool) -> Iterator[Session]:
    site, there = state.site, state.site.machine
    if command[:2] == ["bash", "-l"]:  # a login shell would reset PATH, and so lose this pi
        is_own = on_terminal and not command[2:]
        command = [site.facts.variables.get("SHELL", "sh")] if is_own else ["bash", *command[2:]]
    if there.host and on_terminal and command[0] == "pi":
        command = [*suspendable(state), *command]
    folder = terminal.starting_folder(site.workspace)
    argv = [*site.target._replace(workdir=str(folder)).entry(), *command]
    if not there.host:
        yield Session(argv, on_terminal, None)
        return
    names = [*state.project.config.box.pass_env, *(terminal.VARIABLES if on_terminal else ())]
    with there.private_file(terminal.exports({name: os.environ[name] for name in names if name in os.environ})) as file:

        def signal(which: str) -> bool:
            return not there.run(["sh", "-c", SIGNAL, file, which], timeout=30).returncode

        yield Session(["sh", "-c", STAY, file, *argv], on_terminal, signal)
