"""The guard's files: its report, the settings that only the box gets, and what it knows to be the user's."""

from __future__ import annotations

import hashlib
import json
import os
import re
from contextlib import suppress

from . import aside, config_text
from .aside import Change
from .plan import APPROVED, FOR_THE_BOX, REPORT, GuardReport, Plan

REPORT_LIMIT = 1000
ACCEPTED = "accepted.json"


class State:
    def __init__(self, plan: Plan, own: str, shared: str) -> None:
        self.plan, self._own, self._approved_file = plan, own, f"{shared}/{APPROVED}"
        self._id, self._written = os.urandom(8).hex(), dict[str, str]()
        self._waiting: dict[str, tuple[str, list[Change]]] = {}  # the git folder and the settings, by repository
        self._files = {each[0]: Change(*each) for each in self._read(REPORT).get("aside", []) if not each[1]}
        # If this file is still there, the last guard was killed, and may have missed the agent's last change.
        left = self._read(ACCEPTED)
        self.was_killed = bool(left)
        self.accepted = set[str](left.get("accepted", ()))  # the digests of what the user had, or has made since
        self._saved: set[str] | None = None

    def _read(self, name: str) -> dict[str, list[str]]:
        with suppress(OSError, ValueError), open(f"{self._own}/{name}", encoding="utf-8") as file:
            return dict(json.load(file))
        return {}

    def _write(self, name: str, text: str) -> None:
        if self._written.get(name) != text:
            with suppress(OSError):  # the guard goes on with its work on a full disk
                with open(draft := f"{self._own}/{self._id}.draft", "wb") as file:
                    file.write(os.fsencode(text))
                os.replace(draft, f"{self._own}/{name}")
                self._written[name] = text

    def approved(self) -> set[str]:
        """Returns the digests of what `pibox trust` has approved."""
        return {*(aside.read(self._approved_file) or b"").decode("ascii", "replace").split()}

    def note_taken_out(self, changes: list[Change]) -> None:
        self._files |= {each.file: each for each in changes if not each.key}

    def note_waiting(self, path: str, git_folder: str, settings: list[Change]) -> None:
        if (git_folder, settings) != self._waiting.get(path, (git_folder, [])):
            self._waiting[path] = git_folder, settings
            self._waiting = {path: each for path, each in self._waiting.items() if each[1]}
            self._write_for_the_box()

    def give_to_the_box(self, git_folder: str, changes: list[Change]) -> None:
        """Call this before the settings are taken out, so that git in the box is never without them."""
        self._write_for_the_box((git_folder, changes))

    def _write_for_the_box(self, *more: tuple[str, list[Change]]) -> None:
        by_folder: dict[str, dict[Change, None]] = {}
        for folder, changes in (*self._waiting.values(), *more):
            by_folder.setdefault(folder, {}).update(dict.fromkeys(changes))
        includes = []
        for folder, unique in by_folder.items():
            name = hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
            settings = [self._in_the_box(each) for each in unique if "." in each.key]
            self._write(f"{FOR_THE_BOX}/{name}", config_text.as_config(settings) + "\n")
            pattern = re.sub(r"[\\*?\[]", r"\\\g<0>", self._path_in_the_box(folder))
            if folder and "\n" not in folder:
                includes += [(f"includeIf.gitdir:{each}.path", name) for each in (pattern, f"{pattern}/worktrees/")]
        self._write(f"{FOR_THE_BOX}/gitconfig", config_text.as_config(includes) + "\n")

    def _in_the_box(self, change: Change) -> tuple[str, str]:
        if change.key.startswith("include") and not change.value.startswith("~"):
            return change.key, os.path.join(self._path_in_the_box(os.path.dirname(change.file)), change.value)
        return change.key, change.value

    def _path_in_the_box(self, path: str) -> str:
        root = next((root for root in self.plan.roots if f"{path}/".startswith(f"{root}/")), None)
        return self.plan.roots[root] + path.removeprefix(root) if root else path

    def waiting(self) -> list[Change]:
        self._files = {file: each for file, each in self._files.items() if os.path.lexists(file + aside.SUFFIX)}
        settings = (each for _, changes in self._waiting.values() for each in changes)
        return list(dict.fromkeys([*settings, *self._files.values()]))[:REPORT_LIMIT]

    def save(self, report: GuardReport) -> None:
        self._write(REPORT, json.dumps(report._asdict()))
        if self._saved != self.accepted:
            self._saved = {*self.accepted}
            self._write(ACCEPTED, json.dumps({"guard": [self._id], "accepted": sorted(self.accepted)}))

    def close(self) -> None:
        """Whatever changes from now on is the user's, unless a newer guard has taken over."""
        if self._read(ACCEPTED).get("guard") == [self._id]:
            os.unlink(f"{self._own}/{ACCEPTED}")
