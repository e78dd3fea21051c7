"""The commands that are run all day. On a box that is up to date they import neither Invoke nor the validator."""

from pibox.box import shortcut
from pibox.box.session import run_in
from pibox.box.state import Status, converge
from pibox.errors import BadInput
from pibox.output.box import status_result
from pibox.output.console import Result, ask, present, tell
from pibox.workspace import find_workspace

PROGRAMS = {"exec": [], "shell": ["bash", "-l"], "pi": ["pi"]}
OWN_FLAGS = ("--locked", "--debug")
OWN_FAILURE = 125


def up(*, locked: bool = False) -> Result:
    workspace = find_workspace()
    if known := shortcut.recall(workspace):
        status = Status.of(workspace, known.box, converge(known.box)).noting(known.notes, [])
        return status_result(status._replace(image={"id": known.box.image_id, "tag": known.tag}), applied=True)
    from pibox.box import lifecycle

    return status_result(lifecycle.up(workspace, ask, locked=locked)[0], applied=True)


def enter(name: str, arguments: list[str], *, debug: bool = False) -> int:
    """pibox's flags come first. From `--`, or the first other argument, all is the command's."""
    count = next((index for index, word in enumerate(arguments) if word not in OWN_FLAGS), len(arguments))
    flags, rest = arguments[:count], arguments[count:]
    command = PROGRAMS[name] + (rest[1:] if rest[:1] == ["--"] else rest)
    return present(lambda: _enter(command, "--locked" in flags), debug=debug or "--debug" in flags, own=OWN_FAILURE)


def _enter(command: list[str], locked: bool) -> Result:
    if not command:
        raise BadInput("usage", "exec needs a command.", "For example: pibox exec -- git status")
    workspace = find_workspace()
    if known := shortcut.recall(workspace):
        # pi must not start without a tool that a converge would give back. Other commands do not wait for one.
        box, pass_env, report = known.box, known.pass_env, converge(known.box) if command[0] == "pi" else {}
    else:
        from pibox.box import lifecycle

        status, pass_env = lifecycle.up(workspace, ask, locked=locked)
        assert status.box
        box, report = status.box, status.report
    for problem in report.get("problems", []):
        tell(f"warning: {problem}")
    return Result(status=run_in(box, workspace, command, pass_env))
