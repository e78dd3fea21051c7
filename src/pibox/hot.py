"""The commands that are run all day. On a box that is up to date they import neither Invoke nor the validator."""

import logging
from functools import partial

from pibox import terminal
from pibox.box import shortcut
from pibox.box.session import BOX_GONE, session_in
from pibox.box.state import Status, converge, existing_box
from pibox.errors import BadInput, StepFailed
from pibox.output.box import as_plan, status_result
from pibox.output.console import Result, ask, present, printable
from pibox.where import Where
from pibox.work import Work
from pibox.workspace import Workspace

log = logging.getLogger(__name__)
PROGRAMS = {"exec": [], "shell": ["bash", "-l"], "pi": ["pi"]}
OWN_FLAGS = ("--locked", "--debug", "--native")
OWN_OPTIONS = ("--host", "--jobs")
OWN_FAILURE = 125


def up(workspace: Workspace, *, locked: bool = False) -> Result:
    if known := shortcut.recall(workspace):
        status = Status.of(workspace, known.box, converge(known.box)).noting(known.notes, [])
        return status_result(status._replace(image={"id": known.box.image_id, "tag": known.tag}), applied=True)
    from pibox.box import lifecycle

    return status_result(lifecycle.up(workspace, ask, locked=locked)[0], applied=True)


def bringing_up(*, locked: bool, dry_run: bool) -> Work:
    def in_box(workspace: Workspace) -> Result:
        if not dry_run:
            return up(workspace, locked=locked)
        from pibox.box.preview import preview

        plan = preview(workspace, ask, locked=locked)
        return as_plan(status_result(plan.status, applied=False, steps=plan.steps), plan.steps)

    def natively(workspace: Workspace) -> Result:
        from pibox.native import lifecycle, state
        from pibox.output.native import native_result

        if not dry_run:
            return native_result(lifecycle.up(workspace, ask, locked=locked), applied=True)
        plan = state.preview(workspace, ask, locked=locked)
        return as_plan(native_result(plan, applied=False), plan.steps)

    return Work(in_box, natively, makes_workspace=not dry_run, describes_host=True)


def enter(name: str, arguments: list[str], *, debug: bool = False) -> int:
    """pibox's flags come first. From `--`, or the first other argument, all is the command's."""
    given: dict[str, list[str]] = {}
    rest = list(arguments)
    while rest and (rest[0] in OWN_FLAGS or rest[0].partition("=")[0] in OWN_OPTIONS):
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
    where = Where("--native" in given, tuple(given.get("--host", ())), int(jobs))
    if where.is_several and name != "exec":
        raise BadInput("usage", f"{name} works on one host at a time.", "For several: pibox exec --host all -- COMMAND")
    steps = (partial(step, command, "--locked" in given, where.is_several) for step in (_in_box, _natively))
    result = where.do(Work(next(steps), next(steps), makes_workspace=True))
    if where.is_several and result.error:  # no one command's status can be passed on
        return Result(result.text, status=result.error.status)
    return result


def _in_box(command: list[str], locked: bool, captured: bool, workspace: Workspace) -> Result:
    if known := shortcut.recall(workspace):
        # pi must not start without a tool that a converge would give back. Other commands do not wait for one.
        box, pass_env, report = known.box, known.pass_env, converge(known.box) if command[0] == "pi" else {}
    else:
        from pibox.box import lifecycle

        status, pass_env = lifecycle.up(workspace, ask, locked=locked)
        assert status.box
        box, report = status.box, status.report
    with session_in(box, workspace, command, pass_env, not captured and terminal.is_attached()) as session:
        result = _run(session, report, captured)
    if result.status in BOX_GONE:
        existing_box(workspace, running=True)
    return result


def _natively(command: list[str], locked: bool, captured: bool, workspace: Workspace) -> Result:
    from pibox.native import lifecycle, session

    state = lifecycle.up(workspace, ask, locked=locked)
    with session.session_in(state, command, not captured and terminal.is_attached()) as opened:
        return _run(opened, state.report, captured)


def _run(session: terminal.Session, report: dict[str, list[str]], captured: bool) -> Result:
    for problem in report.get("problems", []):
        log.warning("%s", problem)
    if not captured:
        return Result(status=terminal.attend(session))
    status, output = terminal.capture(session)
    return Result(printable(output), error=StepFailed("exit", f"It exited with status {status}.") if status else None)
