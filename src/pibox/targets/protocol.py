"""What every kind of target offers. A target is where pi is set up: a container, a pod, or a native install."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from pibox.core.operation import Operation
    from pibox.project.approved import ApprovedProject
    from pibox.project.lock.file import Lock
    from pibox.project.pinning import LockOptions, Pinning
    from pibox.project.workspace import Workspace
    from pibox.system.exec import Exec
    from pibox.system.terminal import Session
    from pibox.targets.diagnosis import Finding
    from pibox.verify.probe import Probe, Subject
    from pibox.verify.runner import HostFacts, VerifyReport


class Report(NamedTuple):
    """What converging a home directory did, or would do."""

    changes: Sequence[str] = ()
    notes: Sequence[str] = ()
    problems: Sequence[str] = ()

    @classmethod
    def of(cls, answer: dict[str, Any]) -> Report:
        return cls(answer["changes"], answer["notes"], answer["problems"])

    def plus(self, *, notes: Sequence[str] = (), problems: Sequence[str] = ()) -> Report:
        return Report(
            self.changes, [*dict.fromkeys([*self.notes, *notes])], [*dict.fromkeys([*self.problems, *problems])]
        )


class Build(NamedTuple):
    """pi and its packages, checked and ready to be activated: an image, or a generation of a native install."""

    id: str
    tag: str = ""  # only an image has one
    verify_report: VerifyReport | None = None  # set if it was built just now


class Status(NamedTuple):
    workspace: Workspace
    state: str
    stale: bool  # whether `up` would replace it
    report: Report
    rows: list[tuple[str, str]]  # how the target describes itself in text
    fields: dict[str, Any]  # and in JSON
    steps: Sequence[str] = ()  # what `up` would do before it converges


class UserCommand(NamedTuple):
    """What `pi`, `shell` or `exec` is to run."""

    argv: list[str]
    on_terminal: bool = False
    login_shell: bool = False  # `argv` then holds only the shell's arguments
    detach: bool = False
    attach: bool = False
    session: str = ""  # the id that the checkpoints of this pi are to have


class Instance(Protocol):
    """A target that is up, so that commands can run in it."""

    @property
    def project(self) -> ApprovedProject | None:
        """The config, if this command has loaded it to bring the target up."""

    @property
    def stale(self) -> bool:
        """Whether it is out of date, and was kept because it is busy."""

    def converged(self) -> Status:
        """Returns the status after the home directory has been converged, which it does now unless `activate` has."""

    def session(self, command: UserCommand) -> AbstractContextManager[Session]:
        """Prepares the user's command, with their variables and terminal."""

    def keeper(self) -> Exec | None:
        """Returns where an empty command starts pibox_entry.snapshots.session, or None if pi takes no checkpoints."""

    def settings(self, reset: list[str]) -> dict[str, Any]:
        """Compares the home directory with [settings] and [files], after restoring the defaults in `reset`."""

    def subject(self) -> Subject:
        """Returns how the checks reach it."""


class Target(Protocol):
    workspace: Workspace

    def mutex(self) -> AbstractContextManager[list[Operation[Any]]]:
        """Waits for other workspaces that use the same place, recovers what killed commands left, and yields that."""

    # From a config to a running pi.

    def prepare(self, project: ApprovedProject, *, dry_run: bool = False) -> None:
        """Refuses a config that cannot start here, before a build has taken minutes."""

    def resolve(self, project: ApprovedProject, options: LockOptions) -> Pinning:
        """Works out the lock with the target's own npm. It does not write the lock."""

    def build(self, pinning: Pinning) -> Build:
        """Returns the build for these pins. A new build is returned only after pi has loaded its packages."""

    def without_a_build(self, pinning: Pinning) -> Build | None:
        """Gives what runs the new defaults, if nothing else is out of date. Returns the build that it stands for."""

    def probe(
        self, build: Build, project: ApprovedProject, lock: Lock | None, *, user_files: bool, custom: bool
    ) -> VerifyReport:
        """Checks a build with a turn on an empty home, or without one on a copy of the user's files.

        `custom` adds their [[checks]].
        """

    def activate(self, build: Build, project: ApprovedProject, *, force: bool = False) -> Instance:
        """Puts the build to use. Without `force`, it does not end anyone's work to do so."""

    # These only look.

    def has_revoked_access(self, project: ApprovedProject) -> bool:
        """Whether it still has access that the config has taken away. Then nothing of the agent's may be started."""

    def unfinished(self, project: ApprovedProject) -> list[Operation[Any]]:
        """Returns the operations of killed commands that `mutex` would recover."""

    def status(self, project: ApprovedProject, *, plan: bool = False) -> Status:
        """Returns the state of the target. With `plan`, it adds the steps that `up` would take after locking."""

    def running(self) -> Instance:
        """Returns the target as it is, or raises NotRunning."""

    def verify(self, project: ApprovedProject, known: HostFacts, *, connect: bool, probe: Probe | None) -> VerifyReport:
        """Runs every check. `known` is what the command has found out. `probe` may have been started already."""

    def home(self, project: ApprovedProject, *, may_build: bool = False) -> AbstractContextManager[Exec]:
        """Yields where pibox_entry can read pi's files. The target need not be up."""

    def python(self) -> Exec:
        """Returns where the arguments of a command go to a Python on pi's network."""

    def ignores(self, key: str) -> bool:
        """Whether a config key, such as `box.memory`, has no effect here."""


class MachineTarget(Target, Protocol):
    """A target on this machine or on a host: a container or a native install, and not a pod."""

    def throwaway(self, build: Build, project: ApprovedProject) -> AbstractContextManager[Subject]:
        """Runs a build offline, in a home that is a copy of the user's settings and extensions, and is then deleted."""

    def switch(self, build: Build, project: ApprovedProject) -> Instance | None:
        """Like `activate`, but returns None in place of starting something that did not exist."""

    def extend(self, before: ApprovedProject, old: Lock | None, after: ApprovedProject, new: Lock) -> bool:
        """Gives what runs an addition that is built and saved, and ends no work. Returns whether it could."""

    def keep(self, build: Build, project: ApprovedProject, lock: Lock) -> None:
        """Reuses a build for a config that differs only in expecting what the build's probe found."""

    def discard(self, build: Build) -> None:
        """Deletes a new build that is not going to be activated."""

    def remove(self, *, dry_run: bool) -> Report | None:
        """Uninstalls, without reading the config. Returns None if there was nothing."""

    def current(self, project: ApprovedProject) -> tuple[Build | None, bool]:
        """Returns the build in use, and whether it is the one for the config and the lock."""

    def build_in_use(self) -> str | None:
        """Returns the id of that build. It needs no config."""

    def diagnose(self, project: ApprovedProject | None) -> list[Finding]:
        """Returns doctor's findings about what this kind of target needs. `project` is None for a broken config."""


class Log(NamedTuple):
    reader: Exec  # which takes --tail and --follow, and then the source
    source: str


class BoxTarget(Target, Protocol):
    """A target that is a box: a container or a pod."""

    def as_user(self) -> Exec:
        """Returns where a command runs as the user, also once the box has been replaced. It raises NotRunning."""

    def log(self) -> Log:
        """Returns the box's own log, or raises NotRunning."""

    def service_logs(self) -> dict[str, Log]:
        """Returns the log of each service that has been started."""


class ServiceStatus(NamedTuple):
    name: str
    state: str  # ready, not-ready, paused, stopped or absent. It is `running` if the service was not asked
    stale: bool  # whether `up` would replace or remove it
    container: str | None
    volume: str | None  # with its data


def with_services(status: Status, services: Sequence[ServiceStatus]) -> Status:
    rows = [
        ("service", f"{each.name}, {each.state.replace('-', ' ')}{', out of date' if each.stale else ''}")
        for each in services
    ]
    fields = {**status.fields, "services": [each._asdict() for each in services]}
    return status._replace(rows=[*status.rows, *rows], fields=fields)
