"""A running box. The fast path imports this module, so it must import nothing slow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from pibox.core.advice import advise
from pibox.core.errors import Interrupted, PiboxError, StepFailed
from pibox.core.paths import SUSPENDABLE
from pibox.project.workspace import Workspace
from pibox.system.exec import Exec
from pibox.system.terminal import Session
from pibox.targets import sessions, up_cache
from pibox.targets.container import guard_report
from pibox.targets.container.box import (
    Box,
    box_status,
    keeper_name,
    not_running,
)
from pibox.targets.container.env import Keys
from pibox.targets.container.mounts import git_in_box, workspace_mounts
from pibox.targets.container.services.status import ServiceStatus, with_services
from pibox.targets.container.session import session_in
from pibox.targets.protocol import Report, Status, UserCommand
from pibox.verify.probe import Subject
from pibox_entry.protocol import PROGRAM

if TYPE_CHECKING:
    from pibox.project.approved import ApprovedProject

BOX_GONE = (1, 126, 137)  # what the docker CLI exits with when the box has stopped. A command can exit with them too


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
        git = git_in_box.obstacles(self.box) if self.git_obstacles and not self.report else self.git_obstacles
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
        folder = workspace_mounts.nearest_to(self.box, sessions.starting_folder(self.workspace))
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
        found = self.workspace.engine.inspected(
            self.workspace.engine.run(*self.workspace.engine.inspect_command(self.box.name)[1:], check=False)
        )
        if not found:
            self.workspace.engine.require()
        if not (found and found[0].running):
            raise not_running(self.workspace, found[0] if found else None)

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
        up_cache.save(running.workspace, runs=runs, services=running.services, keys=running.keys, **facts)


def cached(workspace: Workspace) -> RunningBox | None:
    def if_running(record: up_cache.Record, described: list[dict[str, Any]]) -> RunningBox | None:
        containers = [Box.parse(workspace.engine, each) for each in described]
        if {each.name: each.run_id for each in containers if each.running} != record["runs"]:
            return None
        box, services = containers[0], [ServiceStatus(*each) for each in record["services"]]
        if workspace_mounts.missing_mounts(box) or guard_report.last_known(workspace).paused:
            return None
        keys = Keys(*record["keys"])
        return RunningBox(
            workspace, box, keys, record["tag"], record["notes"], services=services, git_obstacles=record["git"]
        )

    return up_cache.load(workspace, lambda record: workspace.engine.inspect_command(*record["runs"]), if_running)
