"""What the host asks of a native install."""

from __future__ import annotations

import errno
import os
import shutil
import signal
from typing import Any

from ..converge import converge, defaults
from ..manifest import Manifest, parse_manifest, read_manifest
from ..places import Places
from ..protocol import EntryError
from ..report import describe, failed_writes
from ..vendor.npm import VendorError
from . import generation, removal, tool_store
from .generation import Generation
from .layout import OWN, Layout, remove
from .programs import Programs
from .store import Store, Wanted

Answer = dict[str, Any]
NEARLY_FULL = 2**22


class Install:
    def __init__(self, root: str, home: str, agent: str, platform: str | None) -> None:
        self.layout, self.places, self.platform = Layout(root), Places(home, agent, moves_files=True), platform

    def look(self, wanted: dict[str, Any] | None, apply: bool) -> Answer:
        """Reports what is missing. If nothing is, `apply` also converges, so that an idle `up` takes one request."""
        programs = Programs(self.layout, self.platform)
        new = Generation(self.layout, programs, self.places, wanted) if wanted and programs.node else None
        packages: Wanted = wanted["packages"] if wanted else {}
        lacking = new.store.lacking(packages) if new else list(packages)
        tools = tool_store.lacking(self.layout, wanted["tools"] if wanted else {})
        is_current = bool(new and new.is_current and not (lacking or tools or programs.lacking))
        answer = {
            "lacks_programs": programs.lacking,
            "lacks_packages": lacking,
            "lacks_tools": tools,
            "is_current": is_current,
        }
        if is_current and apply:
            with self.layout.alone():
                generation.tidy(self.layout)
                return {**answer, **self._converge([])}
        report = converge(self._manifest(), self.places, dry_run=True) if is_current else None
        if report and report.changes and not report.problems:  # only trying shows that a write fails
            report.problems.extend(self.layout.state.get("failed_writes", []))
        return {**answer, **self._describe(report._asdict() if report else None)}

    def foresee(self, manifest: str) -> Answer:
        """Returns what a converge would do once the packages are installed."""
        return converge(parse_manifest(manifest), self.places, dry_run=True, vendored=False)._asdict()

    def equip(self, archives: dict[str, str]) -> Answer:
        with self.layout.alone():
            programs = Programs(self.layout, self.platform)
            for name in programs.lacking:
                programs.unpack(name, archives[name])
        return {}

    def add_tools(self, tools: dict[str, str], source: dict[str, str]) -> Answer:
        with self.layout.alone():
            return {"failed": tool_store.fill(self.layout, tools, source)}

    def resolve(self, requests: dict[str, Any], sources: dict[str, str], access: dict[str, str]) -> Answer:
        with self.layout.alone():
            node = Programs(self.layout, self.platform).node
            assert node
            return {"packages": Store(self.layout, node).resolve(requests, sources, access)}

    def prepare(self, wanted: dict[str, Any], files: dict[str, str], access: dict[str, str]) -> Answer:
        with self.layout.alone():
            new = Generation(self.layout, Programs(self.layout, self.platform), self.places, wanted)
            if errors := new.store.fill(wanted["packages"], access):
                return {"packages": errors}
            if not new.is_current:
                new.write(files, access["certificates"])
            return {"packages": {}, "generation": new.id}

    def trial(self, generation: str, with_users_files: bool) -> Answer:
        from .trial import trial_home  # slow to import, and an idle set-up has no use for it

        with self.layout.alone():
            like = self.places if with_users_files else None
            return trial_home(self.layout, self.layout.generations / generation, like)

    def end_trials(self) -> Answer:
        with self.layout.alone():
            remove(self.layout.scratch)
        return {}

    def discard(self) -> Answer:
        with self.layout.alone():
            generation.tidy(self.layout)
        return {}

    def switch(self, to: str, workspace: str) -> Answer:
        with self.layout.alone():
            generation.finish_switch(self.layout)
            self.layout.remember(made=self.layout.state.get("made", removal.absent_so_far(self.places)))
            before = self.layout.state.get("workspace")
            generation.switch(self.layout, to, workspace)
            return {**self._converge([]), "taken_from": before if before != workspace else None}

    def settings(self, reset: list[str]) -> Answer:
        with self.layout.alone():
            return defaults.review(self._manifest(), self.places, reset, lambda: self._converge(reset)["report"])

    def uninstall(self, dry_run: bool) -> Answer:
        if not any(os.path.lexists(self.layout.root / name) for name in OWN):
            return {"report": None}
        with self.layout.alone():
            return {"report": removal.uninstall(self.layout, self.places, dry_run=dry_run)}

    def _manifest(self) -> Manifest:
        return read_manifest(f"{self.layout.current}/opt/pibox/manifest.json")

    def _converge(self, reset: list[str]) -> Answer:
        report = converge(self._manifest(), self.places, reset=reset)
        self.layout.remember(problems=report.problems, failed_writes=failed_writes(report))
        return self._describe(report._asdict())

    def _describe(self, report: Answer | None) -> Answer:
        about = self.layout.about()
        return {"generation": about.get("id"), "node": about.get("node"), "report": report}


def _failure(error: Exception, root: str) -> EntryError:
    if isinstance(error, OSError):
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        return EntryError(describe(error, error.filename or root), "disk-full" if is_full else "native")
    is_full = "No space left" in str(error) or (os.path.exists(root) and shutil.disk_usage(root).free < NEARLY_FULL)
    return EntryError(str(error), "disk-full" if is_full else "native")


def ask(install: dict[str, Any], distrusted: list[str], command: str, arguments: dict[str, Any]) -> Answer:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # a switch that has begun is finished, whatever becomes of the link
    os.umask(0o022)
    # The agent writes the workspace, so no program or version file of its own may be found.
    os.chdir("/")
    folders = (folder for folder in os.environ.get("PATH", os.defpath).split(":") if folder.startswith("/"))
    inside = tuple(f"{folder}/" for folder in distrusted)
    os.environ["PATH"] = ":".join(each for each in folders if not f"{os.path.realpath(each)}/".startswith(inside))
    try:
        return dict(getattr(Install(**install), command)(**arguments))
    except (EntryError, VendorError, OSError) as error:
        raise _failure(error, install["root"]) from None


COMMANDS = {"ask": ask}
