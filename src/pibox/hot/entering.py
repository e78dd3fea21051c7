"""`pi`, `shell` and `exec`."""

import logging
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from pibox import detached, terminal
from pibox.box import covers, git_watch, shortcut
from pibox.box.keys import Keys
from pibox.box.session import BOX_GONE, session_in
from pibox.box.state import existing_box
from pibox.errors import BadInput, PiboxError, StepFailed
from pibox.output.console import Result, ask, present, printable
from pibox.where import Where
from pibox.work import Work
from pibox.workspace import Workspace

log = logging.getLogger(__name__)
PROGRAMS = {"exec": [], "shell": ["bash", "-l"], "pi": ["pi"]}
OWN_FLAGS = ("--locked", "--debug", "--native")
PI_FLAGS = ("--detach", "--attach")
OWN_OPTIONS = ("--host", "--jobs", "--box")
OWN_FAILURE = 125


class Request(NamedTuple):
    command: list[str]
    locked: bool
    captured: bool
    detach: bool
    attach: bool

    @property
    def on_terminal(self) -> bool:
        return not self.captured and terminal.is_attached()

    def command_for(self, workspace: Workspace, suspendable: list[str]) -> list[str]:
        if not (self.detach or self.attach):
            return self.command
        return detached.wrapped([*suspendable, *self.command] if self.detach else [], workspace, attach=self.attach)


def enter(name: str, arguments: list[str], *, debug: bool = False) -> int:
    """pibox's flags come first. From `--`, or the first other argument, all is the command's."""
    given: dict[str, list[str]] = {}
    rest = list(arguments)
    flags = OWN_FLAGS + PI_FLAGS * (name == "pi")
    while rest and (rest[0] in flags or rest[0].partition("=")[0] in OWN_OPTIONS):
        flag, is_joined, value = rest.pop(0).partition("=")
        takes_next = flag in OWN_OPTIONS and not is_joined and rest and not rest[0].startswith("-")
        given.setdefault(flag, []).append(rest.pop(0) if takes_next else value)
    command = PROGRAMS[name] + (rest[1:] if rest[:1] == ["--"] else rest)
    return present(lambda: _enter(name, command, given), debug=debug or "--debug" in given, own=OWN_FAILURE)


def _enter(name: str, command: list[str], given: dict[str, list[str]]) -> Result:
    if not command:
        raise BadInput("usage", "exec needs a command.", "For example: pibox exec -- git status")
    jobs = given.get("--jobs", [str(Where().jobs)])[-1]
    if "" in given.get("--host", []) or not jobs.isdecimal():
        raise BadInput("usage", "--host needs a name, and --jobs a number.")
    box = given["--box"][-1] if "--box" in given else None
    where = Where("--native" in given, tuple(given.get("--host", ())), int(jobs), box=box)
    if where.is_several and name != "exec":
        raise BadInput("usage", f"{name} works on one host at a time.", "For several: pibox exec --host all -- COMMAND")
    request = Request(command, "--locked" in given, where.is_several, "--detach" in given, "--attach" in given)
    if request.attach and not terminal.is_attached():
        raise BadInput("usage", "--attach needs a terminal.")
    if request.attach and command[1:] and not request.detach:
        raise BadInput(
            "usage", "--attach returns to a pi that has its arguments already.", "Add --detach for a new one."
        )
    result = where.do(Work(partial(_in_box, request), partial(_natively, request), makes_workspace=True))
    if where.is_several and result.error:  # no one command's status can be passed on
        return Result(result.text, status=result.error.status)
    return result


def _in_box(request: Request, workspace: Workspace) -> Result:
    command = request.command_for(workspace, ["/opt/pibox/bin/suspendable"])
    report: dict[str, list[str]]
    converging = False
    if request.attach and not request.detach:  # it starts nothing, and a new box would take that pi's last screen along
        box, keys, report = existing_box(workspace, running=True), Keys([], None, []), {}
    elif known := shortcut.recall(workspace):
        # pi must not start without a tool that a converge would give back. Other commands do not wait for one.
        box, keys, report = known.box, known.keys, {}
        converging = request.command[0] == "pi"
    else:
        from pibox.box import lifecycle

        status, keys = lifecycle.up(workspace, ask, locked=request.locked)
        assert status.box
        box, report = status.box, status.report
        for note in report["notes"][:5]:
            log.info("note: %s", note)
    keys = keys._replace(pass_env=[*keys.pass_env, *(("COLORTERM",) if request.detach else ())])
    folder = covers.nearest_to(box, terminal.starting_folder(workspace))
    with session_in(box, folder, command, keys, request.on_terminal, converging=converging) as session:
        result = _run(session, report, request.captured)
    if changed := git_watch.changed(workspace):
        log.warning("%s", git_watch.warning(changed))
    if result.status in BOX_GONE:
        existing_box(workspace, running=True)
    with suppress(PiboxError):  # the command's own status counts
        covers.warn_of_fallen_masks(box)
    return result


def _natively(request: Request, workspace: Workspace) -> Result:
    from pibox.native import lifecycle, session

    state = lifecycle.up(workspace, ask, locked=request.locked)
    command = request.command_for(workspace, session.suspendable(state))
    with session.session_in(state, command, request.on_terminal) as opened:
        return _run(opened, state.report, request.captured)


def _run(session: terminal.Session, report: dict[str, list[str]], captured: bool) -> Result:
    for problem in report.get("problems", []):
        log.warning("%s", problem)
    if not captured:
        return Result(status=terminal.attend(session))
    status, output = terminal.capture(session)
    return Result(printable(output), error=StepFailed("exit", f"It exited with status {status}.") if status else None)
