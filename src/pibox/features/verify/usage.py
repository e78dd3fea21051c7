"""`usage`: counts the calls of each tool in pi's transcripts, and finds each tool's package."""

import json
import logging
import os
import sqlite3
import threading
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from rich.text import Text

from pibox.core import times
from pibox.core.advice import advise
from pibox.core.errors import BadInput, NotRunning, StepFailed, Unreachable
from pibox.features.runs.records import transcripts_folder
from pibox.project import trust
from pibox.project.approved import ApprovedProject
from pibox.project.config import catalog
from pibox.project.config.project import Project, load_project
from pibox.project.workspace import Workspace, find_workspace
from pibox.system import machine
from pibox.system.console import Result
from pibox.system.exec import ENTRY_HERE, Exec
from pibox.system.tables import rendered, text_table
from pibox.targets.kinds import target_of
from pibox.targets.protocol import Target
from pibox.verify.runner import verify

log = logging.getLogger(__name__)

PI_BUILT_IN = ("read", "bash", "powershell", "edit", "write", "grep", "find", "ls", "codemode", "tool_search")


class ToolUsage(NamedTuple):
    name: str
    package: str | None
    calls: int
    errors: int
    offered: bool | None  # None where the transcripts cannot tell


class Tally:
    def __init__(self) -> None:
        self.owners: dict[str, str] = {}  # the package of each tool that should be there
        self._mutex = threading.Lock()
        # A database with no name spills to a temporary file, so memory does not grow with the history.
        self._events = sqlite3.connect("", check_same_thread=False)
        self._events.execute("CREATE TABLE events (kind, key, name, number, PRIMARY KEY (kind, key)) WITHOUT ROWID")

    def take(self, lines: Iterable[bytes]) -> None:
        for line in (line for line in lines if line.endswith(b"\n")):  # a partial line means that its reader failed
            with self._mutex:
                self._events.executemany("INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?)", json.loads(line))

    def by_name(self, kind: str) -> dict[str, int]:
        return dict(self._events.execute("SELECT name, sum(number) FROM events WHERE kind = ? GROUP BY name", [kind]))

    def total(self, kind: str) -> int:
        return sum(self.by_name(kind).values())

    def count(self, kind: str) -> int:
        return int(self._events.execute("SELECT count(*) FROM events WHERE kind = ?", [kind]).fetchone()[0])

    def tools(self, guesses: dict[str, str]) -> list[ToolUsage]:
        """Returns the counts for each tool. `guesses` gives the package of a tool that has no known owner."""
        calls, errors, offers = map(self.by_name, ("call", "error", "offer"))
        otherwise = False if set(self.by_name("turn")) == {"new"} else None
        packages = guesses | self.owners
        found = [
            ToolUsage(name, packages.get(name), calls.get(name, 0), errors.get(name, 0), name in offers or otherwise)
            for name in {*calls, *errors, *offers, *self.owners}
        ]
        return sorted(found, key=lambda tool: (-tool.calls, tool.package or "", tool.name))


def moment(since: str | None) -> str:
    """Parses --since into pi's time format, so that times can be compared as text."""
    if not since:
        return ""
    try:
        return times.as_text(times.ago(since) or datetime.fromisoformat(since))
    except (ValueError, OverflowError):
        raise BadInput(
            "usage", f"--since {since} is not a date or a duration.", f"For example: 2026-03-01, {times.EXAMPLES}"
        ) from None


def guesses() -> dict[str, str]:
    known = {tool: e.name for e in catalog.entries().values() for tool in e.package.get("expect", {}).get("tools", [])}
    return known | dict.fromkeys(PI_BUILT_IN, "pi")


def from_folders(tally: Tally, since: str, roots: list[str]) -> None:
    paths = [os.path.abspath(os.path.expanduser(root)) for root in roots]
    if absent := [path for path in paths if not os.path.exists(path)]:
        raise BadInput("usage", f"{absent[0]} does not exist.", "Name a folder of transcripts, such as ~/.pi.")
    _read(tally, Exec(machine.HERE, entry=ENTRY_HERE), since, "/", *paths)


def _read(tally: Tally, place: Exec, *arguments: str) -> None:
    with place.stream(*place.command("transcripts.read", *arguments), bulk=True, check=False) as reader:
        tally.take(reader.stdout)
        if reader.wait():
            place.machine.require()
            raise Unreachable("unread", f"Could not read pi's files: {reader.errors[-500:]}")


def _from_config(tally: Tally, project: Project) -> None:
    for name, package in project.config.packages.items():
        tally.owners |= {tool: name for tool in package.expect.tools if tool not in tally.owners}


def from_any_config(tally: Tally) -> None:
    with suppress(BadInput):  # a broken config is no reason not to read a folder
        _from_config(tally, load_project(find_workspace()))


def read_transcripts(
    tally: Tally, since: str, target: Target, project: ApprovedProject, *, may_build: bool = False
) -> None:
    """Also reads those of the runs on that target, which are kept on this machine."""
    workspace = project.workspace
    of_runs = transcripts_folder(workspace, workspace.remote.host if workspace.remote else None)
    if has_runs := not workspace.native and of_runs.is_dir():
        from_folders(tally, since, [str(of_runs)])
    try:
        with target.home(project, may_build=may_build) as home:
            _read(tally, home, since, str(workspace.folder))
    except Unreachable as error:
        if not (has_runs and error.code == "no-volume"):
            raise


def from_target(tally: Tally, since: str, workspace: Workspace) -> None:
    target, project = target_of(workspace), trust.as_approved(workspace)
    read_transcripts(tally, since, target, project, may_build=trust.is_approved(workspace))
    _from_config(tally, project)
    if target.has_revoked_access(project):  # so pi is not asked for its tools
        return
    with suppress(NotRunning):
        verify_report = verify(target.running().subject(), project, None, custom=False, layers=("places",))
        if verify_report.tools is None:
            log.warning(
                "pi does not start, so some tools are listed without their package. To see why, run: "
                f"{advise('verify')}"
            )
        for each in (*verify_report.found, *verify_report.packages):
            tally.owners |= dict.fromkeys(each["tools"], each["name"])


def usage_result(tally: Tally, guesses: dict[str, str], since: str) -> Result:
    tools, calls, errors = tally.tools(guesses), Counter[str | None](), Counter[str | None]()
    for tool in tools:
        calls[tool.package] += tool.calls
        errors[tool.package] += tool.errors
    packages = [{"name": name, "calls": count, "errors": errors[name]} for name, count in calls.most_common()]
    fields: dict[str, Any] = {
        "tools": [tool._asdict() for tool in tools],
        "packages": packages,
        "transcripts": tally.total("transcript"),
        "compactions": tally.total("compaction"),
        "compactions_with_observations": tally.count("observations"),
        **{kind: tally.total(kind) for kind in ("observations", "reflections", "cut_off")},
        "unreadable": list(tally.by_name("unreadable")),
        "since": since or None,
    }
    by_tool = ((tool.name, tool.package or "?", tool.calls, tool.errors, _verdict(tool)) for tool in tools)
    by_package = ((each["name"] or "?", each["calls"], each["errors"]) for each in packages)
    tables = [text_table(("Tool", "Package", "Calls", "Errors", "Note"), by_tool), ""]
    tables += [text_table(("Package", "Calls", "Errors"), by_package), ""]
    has_counts = tools and (fields["transcripts"] or calls.total())
    error = None
    if unreadable := fields["unreadable"]:
        more = f" and {len(unreadable) - 1} more" if unreadable[1:] else ""
        message = f"{unreadable[0]}{more} cannot be read, so the counts may be too low."
        error = StepFailed("unreadable", message, _array_hint(list(tally.by_name("array"))))
    return Result(rendered(*(tables if has_counts else ()), *map(Text, _totals(fields, tools))), fields, error)


def _array_hint(arrays: list[str]) -> str:
    if not arrays:
        return ""
    return f"{arrays[0]} is one JSON array, but a transcript has one entry on each line. `jq -c '.[]'` converts it."


def _verdict(tool: ToolUsage) -> Text:
    if tool.offered:
        return Text("" if tool.calls else "offered, never called", "yellow")
    return Text("unknown", "magenta") if tool.offered is None else Text("never offered", "bold red")


def _totals(fields: dict[str, Any], tools: list[ToolUsage]) -> list[str]:
    lines = [
        "Transcripts: {transcripts}" + (", since {since}" if fields["since"] else ""),
        "Compactions: {compactions}",
    ]
    if fields["compactions"]:
        lines[-1] += ", of which {compactions_with_observations} carried {observations} observations"
    lines += ["Incomplete lines that were skipped: {cut_off}"] if fields["cut_off"] else []
    if fields["transcripts"] and any(tool.offered is None for tool in tools):
        lines.append("unknown: before 0.86, pi did not record which tools it offered.")
    return [line.format(**fields) for line in lines]
