"""The snapshot before pi. Until the cache has missed, this module imports nothing slow."""

import json
import logging
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import NamedTuple

from pibox.commands.snapshots.conversation import Answer, Conversation, HelperFailed
from pibox.core.errors import PiboxError
from pibox.project.workspace import Workspace
from pibox.system import machine
from pibox.targets import snapshot_state
from pibox.targets.kinds import machine_target_of
from pibox.targets.protocol import Gate, Instance, UserCommand
from pibox.targets.snapshot_state import Prepared
from pibox_entry.pi_arguments import may_run_tools
from pibox_entry.snapshots.scope import WORKSPACE

log = logging.getLogger(__name__)
QUIET_TIME = 3
ADVICE = "`pibox undo` cannot take back what this pi does. To work without snapshots, set box.snapshots = false."


class Taken(NamedTuple):
    id: str = ""
    parts: Sequence[str] = ()
    warnings: Sequence[str] = ()

    @property
    def is_protected(self) -> bool:
        return WORKSPACE in self.parts


@contextmanager
def with_snapshot(
    workspace: Workspace,
    instance: Instance,
    command: UserCommand,
    *,
    pause: Callable[[], None],
    report: Callable[[Answer], None],
) -> Iterator[UserCommand]:
    """Yields the command to run. `pause` lets the user read a warning, and `report` gets what has changed."""
    if not may_run_tools(command.argv[1:]):
        yield command
        return
    session, last = _Session(workspace, instance), snapshot_state.last_start(workspace)
    try:
        session.begin()
        # The first snapshot takes long, and one that has failed may fail again. The user should see that first.
        gate = instance.gate() if session.helper and last and WORKSPACE in last.parts and not command.detach else None
        if gate:
            with session.finishing_behind(gate):
                yield command._replace(gate=gate.name)
            if command.on_terminal:  # pi's screen is gone now
                session.warn()
        else:
            session.finish_in_front()
            session.warn()
            if session.taken.warnings and not session.taken.is_protected and command.on_terminal:
                pause()
            yield command
        if not command.detach and (summary := session.summary()):
            with suppress(OSError):  # the terminal may have been closed
                report(summary)
    finally:
        if session.helper:
            session.helper.leave()


class _Session:
    def __init__(self, workspace: Workspace, instance: Instance) -> None:
        self.workspace, self.instance = workspace, instance
        self.prepared: Prepared | None = None
        self.helper: Conversation | None = None
        self.was_cached, self.taken = False, Taken()

    def begin(self) -> None:
        with self._failure_as_warning():
            self.prepared = snapshot_state.cached_helper(self.workspace, self.instance.id)
            self.was_cached = self.prepared is not None
            self._start(self.prepared or self._prepare())

    def _prepare(self) -> Prepared:
        from pibox.project import trust

        project, snapshots = trust.as_approved(self.workspace), machine_target_of(self.workspace).snapshots()
        self.prepared = Prepared(scope := snapshots.scope(project), None)
        if project.config.box.snapshots:
            self.prepared = Prepared(scope, snapshots.beside_pi(scope, project))
        snapshot_state.cache_helper(self.workspace, self.instance.id, self.prepared)
        return self.prepared

    def _start(self, prepared: Prepared) -> None:
        self.helper = Conversation(prepared.helper, prepared.scope, "session") if prepared.helper else None

    def _finish(self) -> None:
        with self._failure_as_warning():
            try:
                self._read_answer()
            except HelperFailed:
                if not self.was_cached:
                    raise
                self._start(self._prepare())  # its image may have been pruned
                self._read_answer()
        last = snapshot_state.last_start(self.workspace)
        if known := self.prepared or last:
            snapshot_state.note_start(self.workspace, known.scope, [*self.taken.parts])

    def _read_answer(self) -> None:
        if self.helper:
            taken = Taken(**self.helper.answer())
            self.taken = taken if taken.is_protected else taken._replace(warnings=[*taken.warnings, ADVICE])

    @contextmanager
    def _failure_as_warning(self) -> Iterator[None]:
        try:
            yield
        except (PiboxError, OSError) as error:
            cause = f"{error.message} {error.hint}".strip() if isinstance(error, PiboxError) else str(error)
            self.taken = Taken(warnings=[f"No snapshot was taken. {cause}", ADVICE])

    def finish_in_front(self) -> None:
        notice = threading.Timer(QUIET_TIME, log.info, ["Taking a snapshot, so that pi's work can be undone"])
        notice.start()
        try:
            self._finish()
        finally:
            notice.cancel()

    @contextmanager
    def finishing_behind(self, gate: Gate) -> Iterator[None]:
        quiet = subprocess.DEVNULL
        opener = machine.current().spawn(
            gate.opener, stdin=subprocess.PIPE, stdout=quiet, stderr=subprocess.PIPE, start_new_session=True
        )

        def finish() -> None:
            try:
                self._finish()
            finally:
                warnings = self.taken.warnings or ([] if self.taken.is_protected else [ADVICE])
                line = json.dumps({"warnings": warnings, "is_protected": self.taken.is_protected})
                _, error = opener.communicate(f"{line}\n".encode())
            if opener.returncode:
                log.warning("pi could not be told about its snapshot: %s", error.decode("utf-8", "replace").strip())
                self.warn()

        thread = threading.Thread(target=copy_context().run, args=[finish], daemon=True)
        thread.start()
        yield
        with suppress(KeyboardInterrupt):  # pi has ended before it could do anything
            thread.join()

    def warn(self) -> None:
        for warning in self.taken.warnings:
            log.warning("%s", warning)

    def summary(self) -> Answer | None:
        """pi's own exit status counts, whatever happens here."""
        if not (self.helper and self.taken.is_protected):
            return None
        try:
            self.helper.send("")
            return {"id": self.taken.id, **self.helper.answer()}
        except PiboxError as error:
            log.warning("pibox could not compare the workspace with the snapshot %s. %s", self.taken.id, error.message)
        except KeyboardInterrupt:
            pass
        return None
