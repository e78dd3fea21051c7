"""Reads transcripts into a tally, and finds the package of each tool."""

import logging
import os
from contextlib import suppress
from datetime import datetime

from pibox.commands.runs.records import transcripts_folder
from pibox.commands.usage.tally import Tally
from pibox.core import times
from pibox.core.advice import advise
from pibox.core.errors import BadInput, NotRunning, Unreachable
from pibox.project import trust
from pibox.project.approved import ApprovedProject
from pibox.project.config import catalog
from pibox.project.config.project import Project, load_project
from pibox.project.workspace import Workspace, find_workspace
from pibox.system import machine
from pibox.system.exec import ENTRY_HERE, Exec
from pibox.targets.kinds import target_of
from pibox.targets.protocol import Target
from pibox.verify.runner import verify

log = logging.getLogger(__name__)
PI_BUILT_IN = ("read", "bash", "powershell", "edit", "write", "grep", "find", "ls", "codemode", "tool_search")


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
    with place.stream(*place.command("transcripts.read", *arguments), check=False) as reader:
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
    if target.reaches_too_much(project):  # so pi is not asked for its tools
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
