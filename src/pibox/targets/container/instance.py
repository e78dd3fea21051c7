"""A running box. The fast path imports this module, so it must import nothing slow."""

from __future__ import annotations

import base64
import json
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pibox.core import inputs, resources
from pibox.core.advice import advise
from pibox.core.errors import Interrupted, PiboxError, StepFailed
from pibox.core.paths import PYTHON, SIGNAL, SUSPENDABLE
from pibox.project.workspace import Workspace
from pibox.system import terminal
from pibox.system.engine import ANSWER_TIME, image_id_on
from pibox.system.engine.objects import Container, image_id
from pibox.system.exec import Exec
from pibox.system.terminal import Session
from pibox.targets import sessions, up_cache
from pibox.targets.box import guard_report
from pibox.targets.box.keys import Keys
from pibox.targets.container import box
from pibox.targets.container.box import Box, box_status, keeper_name, missing_mounts, not_running
from pibox.targets.protocol import Report, ServiceStatus, Status, UserCommand, with_services
from pibox.verify.probe import Subject
from pibox_entry.protocol import PROGRAM

if TYPE_CHECKING:
    from pibox.project.approved import ApprovedProject

log = logging.getLogger(__name__)

BOX_GONE = (1, 126, 137)  # what the docker CLI exits with when the box has stopped. A command can exit with them too
DETACH_KEYS = "ctrl-^,ctrl-],ctrl-^"  # Docker's own begin with Ctrl-P, which pi and shells use


class RunningBox(NamedTuple):
    workspace: Workspace
    box: Box
    keys: Keys = Keys()
    tag: str = ""  # several tags can name the box's image
    notes: Sequence[str] = ()  # what the host found, beside what the converge reports
    problems: Sequence[str] = ()
    report: Report | None = None  # None unless this command has converged the volume already
    stale: bool = False
    services: Sequence[ServiceStatus] = ()
    git_obstacles: Sequence[str] = ()
    lacks_checkpoints: bool = False  # that the config asks for, because it is busy and out of date
    project: ApprovedProject | None = None

    def converged(self) -> Status:
        # What the cache remembers of git may have been put right in the box since.
        git = git_obstacles_in(self.box) if self.git_obstacles and not self.report else self.git_obstacles
        report = (self.report or sessions.converge(self.box.as_user)).plus(
            notes=[*git, *self.notes], problems=self.problems
        )
        status = box_status(self.workspace, self.box, report, stale=self.stale, tag=self.tag)
        status = with_services(status, self.services)
        if self.workspace.worktree:
            status.rows.append(("to use it", f"add --box {self.workspace.box} to a command"))
        return status

    @contextmanager
    def session(self, command: UserCommand) -> Iterator[Session]:
        if self.report:
            sessions.log_report(self.converged().report)
        argv, variables = sessions.in_a_box(command, is_converged=bool(self.report))
        variables |= {"PIBOX_SESSION": command.session} if command.session else {}
        keys = self.keys._replace(pass_env=[*self.keys.pass_env, "COLORTERM"]) if command.detach else self.keys
        argv = sessions.in_tmux_if_asked(command._replace(argv=argv), self.workspace.name, [SUSPENDABLE])
        folder = box.nearest_to(self.box, sessions.starting_folder(self.workspace))
        mark, ending_tools = sessions.tools_of_pi(command)
        with session_in(self.box, folder, argv, keys, command.on_terminal, variables | mark) as session:
            yield session._replace(on_exit=partial(self._after_session, ending_tools))

    def keeper(self) -> Exec | None:
        if self.lacks_checkpoints:
            message = "The box was started without checkpoints, so pi's work in it could not be undone."
            raise StepFailed(
                "snapshot", message, f"Wait until it is idle, or replace it now with: {advise('recreate')}"
            )
        if not self.box.has_checkpoints:
            return None
        return self.box.engine.exec_in(keeper_name(self.workspace.name)).within(PROGRAM, "keeper.stdio")

    def _after_session(self, ending_tools: list[str], status: int) -> None:
        if ending_tools and status == Interrupted.status:
            with suppress(PiboxError):
                self.box.as_user.run(*ending_tools)
        with suppress(PiboxError, OSError):  # the command's own status counts
            guard_report.warn_of_news(self.workspace)
        if status in BOX_GONE:
            self._require_running()

    def _require_running(self) -> None:
        engine = self.workspace.engine
        done = engine.run("container", "inspect", self.box.name, check=False)
        if done.status:
            engine.require()
            raise not_running(self.workspace, None)
        if not (found := Container.parse(engine, json.loads(done.stdout)[0])).running:
            raise not_running(self.workspace, found)

    def settings(self, reset: list[str]) -> dict[str, Any]:
        return dict(self.box.as_user.call("converge.settings", reset=reset))

    def subject(self) -> Subject:
        return Subject(self.box.as_user_in(str(self.workspace.folder)), *self.box.user)


def remember(running: RunningBox, sidecars: list[str]) -> None:
    """After a restart a service may not be ready, and a gateway has no config. So each container's start counts."""
    names = [*sidecars, *(each.container for each in running.services)]
    found = [running.box.engine.api.container(name) if name else None for name in names]
    if all(found):
        runs = {each.name: each.run_id for each in (running.box, *found) if each}
        facts = {"tag": running.tag, "notes": running.notes, "git": running.git_obstacles}
        bases = inputs.take_out(image_id_on)  # `cached` asks for them together with the containers
        up_cache.save(running.workspace, runs=runs, bases=bases, services=running.services, keys=running.keys, **facts)


def cached(workspace: Workspace) -> RunningBox | None:
    def if_running(record: up_cache.Record, described: list[dict[str, Any]]) -> RunningBox | None:
        count = len(record["runs"])
        containers = [Box.parse(workspace.engine, each) for each in described[:count]]
        if [inputs.digest_of(image_id(each["Id"])) for each in described[count:]] != [*record["bases"].values()]:
            return None
        if {each.name: each.run_id for each in containers if each.running} != record["runs"]:
            return None
        box, services = containers[0], [ServiceStatus(*each) for each in record["services"]]
        if missing_mounts(box) or guard_report.last_known(workspace).paused:
            return None
        keys = Keys(*record["keys"])
        return RunningBox(
            workspace, box, keys, record["tag"], record["notes"], services=services, git_obstacles=record["git"]
        )

    def question(record: up_cache.Record) -> list[str]:
        """The SDK takes longer to import than the CLI takes to run."""
        return [workspace.engine.program, "inspect", *record["runs"], *record["bases"]]

    return up_cache.load(workspace, question, if_running)


@contextmanager
def session_in(
    box: Box, folder: Path, command: list[str], keys: Keys, on_terminal: bool, variables: dict[str, str] | None = None
) -> Iterator[Session]:
    """`variables` are pibox's own, and hold no secret."""
    options, there = [f"--detach-keys={DETACH_KEYS}"], box.engine.machine
    # On a busy machine Docker can lose the end of an empty input, and pi would wait for it for good: moby/moby#37870.
    options += [] if terminal.has_empty_input() else ["--interactive"]
    passed, filed = keys.for_box()
    options += [f"--env={name}={value}" for name, value in (variables or {}).items()]
    if on_terminal:
        options += ["--tty", *(f"--env={name}={value}" for name, value in terminal.settings_for_a_box().items())]
    # No value may be on a command line or stored in the container. With a bare name, the CLI takes the value from its
    # own environment. That is unsafe for box.env_file, whose DOCKER_HOST or LD_PRELOAD would then act here.
    options += [] if there.host else [f"--env={name}" for name in passed]
    exports = terminal.exports(filed | passed if there.host else filed)
    name = os.urandom(8).hex()
    signalling = box.as_user.within(SIGNAL, name)
    with ExitStack() as stack:
        if exports:
            file = stack.enter_context(there.private_file(b"PIBOX_EXPORTS=" + base64.b64encode(exports)))
            options.append(f"--env-file={file}")
        argv = box.as_user_in(str(folder), name).argv(*command, options=options)
        yield Session(
            there,
            argv,
            on_terminal,
            lambda which: not signalling.run(which, timeout=ANSWER_TIME, check=False).status,
            signalling.argv("END"),
            beside=box.as_user,
            name=name,
        )


def update_git_settings(box: Box, variables: dict[str, str]) -> None:
    """A container's variables cannot change. So a box gets newer settings in this way, also while it is busy."""
    try:
        box.as_user.call("converge.git", variables=variables)
    except StepFailed as error:
        reason = error.detail.rpartition("\n")[2]
        log.warning(
            "The box's git settings could not be updated: %s. To renew them, run: %s", reason, advise("recreate")
        )


def git_obstacles_in(box: Box) -> list[str]:
    """Returns a note for each thing that the workspace's repository needs and the box lacks."""
    source = (resources.CHECKS / "ask_git.py").read_text("utf-8")
    try:
        answer = json.loads(box.as_user_in(box.label("workspace")).run(PYTHON, "-IS", "-c", source).stdout)
    except StepFailed as error:
        return ["pibox could not find out whether git works in the box: " + error.detail.rpartition("\n")[2]]
    return [sentence for sentences in answer.values() for sentence in sentences]
