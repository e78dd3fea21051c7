"""`pi`, `shell`, `exec` and a plain `up`, once their flags are parsed. The fast path imports this module."""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from pibox.command.selector import Needs, TargetSelector
from pibox.command.up import UP_NEEDS, status_result, up
from pibox.core.errors import BadInput, StepFailed
from pibox.features.desktop import editors
from pibox.features.desktop.channel import channel
from pibox.features.projects.starting import started
from pibox.project.workspace import Workspace
from pibox.system import terminal
from pibox.system.console import Result, ask, present, printable, tell
from pibox.targets.kinds import cached_instance, target_of
from pibox.targets.protocol import Instance, UserCommand

Flags = dict[str, list[str]]  # with each value that was given. A switch has none
OWN_FAILURE = 125  # so that a script can tell pibox's failure from the command's
REPLACE_QUESTION = "In that box, pi lacks your latest changes to the config. End what runs there, and replace it now?"


class Arguments(NamedTuple):
    flags: Flags
    rest: list[str]

    def selector(self) -> TargetSelector:
        (jobs,) = self.flags.get("--jobs", [str(TargetSelector().jobs)])
        if not jobs.isdecimal():
            raise BadInput("usage", f"{jobs!r} is not a number.")
        box, cluster = (self.flags[flag][0] if flag in self.flags else None for flag in ("--box", "--cluster"))
        hosts = tuple(self.flags.get("--host", ()))
        return TargetSelector("--native" in self.flags, hosts, int(jobs), box=box, cluster=cluster)


def run(name: str, arguments: Arguments, *, debug: bool = False) -> int:
    flags = arguments.flags
    debug = debug or "--debug" in flags
    if name != "up":
        return present(lambda: _enter(name, arguments), debug=debug, own=OWN_FAILURE)

    def step(workspace: Workspace) -> Result:
        return up_result(workspace, locked="--locked" in flags)

    return present(lambda: arguments.selector().run(step, UP_NEEDS), as_json="--json" in flags, debug=debug)


def up_result(workspace: Workspace, *, locked: bool) -> Result:
    return status_result(started(workspace, locked=locked)[0].converged(), applied=True)


def _enter(name: str, arguments: Arguments) -> Result:
    selector = arguments.selector()
    command = _user_command(name, arguments, several=selector.is_several)

    def step(workspace: Workspace) -> Result:
        if command.attach and not command.detach:  # replacing the box would lose the detached pi's last screen
            instance = target_of(workspace).running()
        elif name == "pi":
            instance = cached_instance(workspace) or _up_for_pi(workspace, arguments, command)
        else:
            instance = started(workspace, locked="--locked" in arguments.flags)[0]
        with _summarized(instance, _with_files(workspace, command), name) as named, instance.session(named) as session:
            if not selector.is_several:
                is_for_an_editor = editors.is_an_adapter(command.argv) and not command.on_terminal
                with channel(workspace, session):
                    status = terminal.attend(session, editors.pass_on_conversation if is_for_an_editor else None)
                return Result(status=status)
            status, output = terminal.capture(session)
        error = StepFailed("exit", f"The command exited with status {status}.") if status else None
        return Result(printable(output), error=error)

    result = selector.run(step, Needs(folder=True))
    if selector.is_several and result.error:  # there is no single status to pass on
        return Result(result.text, status=result.error.status)
    return result


def _with_files(workspace: Workspace, command: UserCommand) -> UserCommand:
    if workspace.native or command.argv[:1] != ["pi"] or not any(word.startswith("@") for word in command.argv):
        return command
    from pibox.features.desktop.copying import with_files_for_pi

    return command._replace(argv=with_files_for_pi(workspace, command.argv))


def _summarized(instance: Instance, command: UserCommand, name: str) -> AbstractContextManager[UserCommand]:
    if name != "pi" or (command.attach and not command.detach):
        return nullcontext(command)
    from pibox.command.changes import summary_line
    from pibox.features.undo.summary import with_summary

    return with_summary(instance, command, lambda found: tell(summary_line(found)))


def _up_for_pi(workspace: Workspace, arguments: Arguments, command: UserCommand) -> Instance:
    """Also warns of a missing key."""
    from pibox.features.credentials.keys import warn_of_keys
    from pibox_entry.pi_arguments import may_run_tools, uses_default_model

    locked = "--locked" in arguments.flags
    instance, is_first_time = started(workspace, locked=locked, for_pi=may_run_tools(arguments.rest))
    if command.on_terminal and may_run_tools(arguments.rest) and instance.stale and ask(REPLACE_QUESTION):
        instance = up(workspace, ask, locked=locked, force=True)
    if uses_default_model(arguments.rest) and instance.project:
        warn_of_keys(instance.project, is_first_time=is_first_time)
    return instance


def _user_command(name: str, arguments: Arguments, *, several: bool) -> UserCommand:
    detach, attach = "--detach" in arguments.flags, "--attach" in arguments.flags
    if name == "exec" and not arguments.rest:
        raise BadInput("usage", "exec needs a command.", "For example: pibox exec -- git status")
    if several and name != "exec":
        hint = "To run a command on several: pibox exec --host all -- COMMAND"
        raise BadInput("usage", f"{name} works on one host at a time.", hint)
    if attach and not terminal.is_attached():
        raise BadInput("usage", "--attach needs a terminal.")
    if attach and arguments.rest and not detach:
        message = "--attach returns to a pi that is already running, so it takes no arguments for pi."
        raise BadInput("usage", message, "To start a new pi with them, add --detach.")
    argv = ["pi", *arguments.rest] if name == "pi" else arguments.rest
    return UserCommand(argv, not several and terminal.is_attached(), name == "shell", detach, attach)
