"""What the host asks about snapshots. A request is a line of JSON on stdin, and so is each answer on stdout.

The request has the `scope`, the `store`, the `restic` program, a `command`, and that command's `arguments`.
"""

from __future__ import annotations

import fcntl
import json
import os
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from ..actions import Obstacle, describe
from ..flock import try_lock
from . import describing, planning, taking, undoing
from .comparing import Comparison
from .scan import is_under
from .scope import HOME, WORKSPACE, Scope
from .store import Snapshot, Store, opened

Answer = dict[str, Any]
Paths = list[str]


class Refusal(Obstacle):
    """The request is wrong. The host chooses its advice by the code."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class Commands:
    def __init__(self, scope: Scope, store: str, restic: str) -> None:
        self.scope, self.folder, self.restic = scope, store, restic

    def _store(self) -> AbstractContextManager[Store]:
        return opened(self.folder, self.restic)

    def session(self) -> Iterator[Answer]:
        """Takes a snapshot. After another line on stdin, it says how much has changed since."""
        with self._store() as store:
            snapshot, warnings = taking.before_pi(store, self.scope)
        with self._presence(fcntl.LOCK_SH):
            yield {"id": snapshot.id, "parts": list(snapshot.parts), "warnings": warnings}
            with suppress(Obstacle, OSError), self._store() as store:  # the next snapshot says if the disk is full
                store.prune(time.time())
            has_ended = sys.stdin.readline()
        if has_ended:
            with self._store() as store:
                yield {part: self._summary(store, snapshot, part) for part in snapshot.parts}

    def _summary(self, store: Store, snapshot: Snapshot, part: str) -> Answer:
        if part == HOME:  # pi always writes there, so only a loss is news
            then = store.listing(snapshot, part).entries
            return {"removed": sum(each.is_file and not os.path.lexists(path) for path, each in then.items())}
        comparison = Comparison(store, self.scope, snapshot, part)
        found = describing.describe(comparison, comparison.changes)
        changes = found.pop("changes")
        runs_later = [each["path"] for each in changes if each["runs_later"]]
        counts = Counter(each["change"] for each in changes)
        with suppress(OSError):  # the disk may be full
            store.save_record(snapshot._replace(changed=counts))
        return {**found, "counts": counts, "runs_later": runs_later}

    def list(self) -> Iterator[Answer]:
        with self._store() as store:
            listed = store.snapshots(self.scope.folder)
            yield {"snapshots": [{**_described(each), "changed": each.changed} for each in listed]}

    def diff(self, snapshot: str | None, part: str, only: Paths, with_patch: bool) -> Iterator[Answer]:
        from .patch import patch_of

        with self._store() as store:
            comparison = self._compare(store, snapshot, part, only)
            answer = {
                "snapshot": _described(comparison.snapshot),
                **describing.describe(comparison, comparison.changes),
            }
            if with_patch:
                answer["patch"], answer["no_patch"] = patch_of(
                    comparison, describing.shown(comparison, comparison.changes)
                )
            yield answer

    def plan(self, snapshot: str | None, part: str, only: Paths) -> Iterator[Answer]:
        with self._store() as store:
            comparison = self._compare(store, snapshot, part, only)
            yield {"snapshot": _described(comparison.snapshot), **planning.plan(comparison).described}

    def undo(self, snapshot: str | None, part: str, only: Paths, attempt: str = "") -> Iterator[Answer]:
        with self._store() as store, self._presence(fcntl.LOCK_EX):
            yield _undone(self._compare(store, snapshot, part, only, unlock=True), attempt)

    def finish(self, attempt: str = "") -> Iterator[Answer]:
        """Finishes an undo that was killed after it had begun to change files. If none had, the answer is empty."""
        with self._store() as store:
            if not store.has(marker := undoing.marker_of(self.scope)):
                last = store.read(receipt) if store.has(receipt := undoing.receipt_of(self.scope)) else {}
                yield {"saved": last["saved"], "failures": []} if attempt and last.get("attempt") == attempt else {}
                return
            begun = store.read(marker)
            chosen = self._choose(store, begun["snapshot"], begun["part"])
            yield _undone(Comparison(store, self.scope, chosen, begun["part"], begun["only"], unlock=True), attempt)

    @contextmanager
    def _presence(self, kind: int) -> Iterator[None]:
        """Each pi shares a lock for its folder, and an undo needs that lock for itself."""
        with open(f"{self.folder}/in-use-{os.path.basename(undoing.marker_of(self.scope))}", "a") as file:
            if kind == fcntl.LOCK_SH:
                fcntl.flock(file, kind)
            elif not try_lock(file.fileno(), kind):
                raise Refusal("busy", f"A pi is working in {self.scope.folder}.")
            yield

    def _real(self, only: Paths) -> Paths:
        """A path in pi's folder is relative to the home directory."""
        return [os.path.normpath(os.path.join(os.path.realpath(self.scope.home), path)) for path in only]

    def _compare(self, store: Store, snapshot: str | None, part: str, only: Paths, unlock: bool = False) -> Comparison:
        only = self._real(only)
        comparison = Comparison(store, self.scope, self._choose(store, snapshot, part), part, only, unlock)
        for path in only:
            if is_under(path, {*comparison.left_out, *comparison.now.left_out}):
                raise Refusal("left-out", f"The snapshot leaves out {path}.")
            is_known = path in comparison.then.entries or path in comparison.now.entries
            if not (is_known or is_under(path, comparison.now.unreadable)):
                raise Refusal("no-path", f"{path} is not in the snapshot, and is not there now.")
        return comparison

    def _choose(self, store: Store, given: str | None, part: str) -> Snapshot:
        """By default it is the last one before pi, so that an undo changes nothing when it is run again."""
        snapshots = store.snapshots(self.scope.folder)
        found = [each for each in snapshots if (each.id.startswith(given) if given else each.reason == "pi")]
        if not found:
            raise Refusal("no-snapshot", f"There is no snapshot {given}." if given else "There is no snapshot yet.")
        if given and found[1:]:
            raise Refusal("no-snapshot", f"Several snapshots start with {given}.")
        if part not in found[0].parts:
            what = "the workspace" if part == WORKSPACE else "pi's folder"
            raise Refusal("no-snapshot", f"The snapshot {found[0].id} does not include {what}.")
        return found[0]


def _undone(comparison: Comparison, attempt: str) -> Answer:
    return {"snapshot": _described(comparison.snapshot), **undoing.undo(comparison, attempt)}


def _described(snapshot: Snapshot) -> Answer:
    return {"id": snapshot.id, "time": snapshot.time, "reason": snapshot.reason, "parts": [*snapshot.parts]}


def answers(request: dict[str, Any]) -> Iterator[Answer]:
    commands = Commands(Scope(*request["scope"]), request["store"], request["restic"])
    try:
        yield from getattr(commands, request["command"])(**request["arguments"])
    except Obstacle as obstacle:
        yield {"error": {"code": getattr(obstacle, "code", "snapshot"), "message": str(obstacle)}}
    except OSError as error:
        yield {"error": {"code": "snapshot", "message": describe(error, error.filename or request["store"])}}


def main() -> None:
    with suppress(BrokenPipeError):  # pibox has been killed
        for answer in answers(json.loads(sys.stdin.readline())):
            sys.stdout.write(json.dumps(answer) + "\n")
            sys.stdout.flush()
