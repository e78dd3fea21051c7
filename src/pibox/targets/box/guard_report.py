"""What the guard has set aside, and the approval that brings it back. The fast path imports this module."""

import json
import logging
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pibox.core import inputs
from pibox.core.advice import advise
from pibox.core.errors import StepFailed
from pibox.core.files import write_atomically
from pibox.core.mutex import flock
from pibox.core.paths import state_folder
from pibox.project.workspace import Workspace
from pibox_entry.guard import aside
from pibox_entry.guard.aside import Change
from pibox_entry.guard.plan import APPROVED, REPORT, GuardReport

log = logging.getLogger(__name__)
NAMES_SHOWN = 8
SETTLING_TIME = 0.1


class SetAside(NamedTuple):
    change: Change
    name: str
    host: str | None


def folder_of(workspace: Workspace) -> Path:
    """Returns the guard's own folder, on the machine where the box runs."""
    return workspace.remote.data / "guards" / workspace.name if workspace.remote else _here(workspace)


def approvals_of(workspace: Workspace) -> Path:
    """All guards share this folder, because several boxes may write one repository."""
    return (workspace.remote.data if workspace.remote else state_folder()) / "git-approvals"


def _here(workspace: Workspace) -> Path:
    """For a host, this has a copy of the report."""
    return workspace.box_state / "guard"


def _parse(file: Path) -> GuardReport:
    with suppress(OSError, ValueError, TypeError):
        return GuardReport(**json.loads(file.read_bytes()))
    return GuardReport([], [])


def last_known(workspace: Workspace) -> GuardReport:
    return _parse(_here(workspace) / REPORT)


def read(workspace: Workspace) -> GuardReport:
    if workspace.remote:
        done = workspace.machine.run(["cat", str(folder_of(workspace) / REPORT)], timeout=60, check=False)
        write_atomically(_here(workspace) / REPORT, done.stdout)
    return last_known(workspace)


def _set_aside(report: GuardReport, folder: Path, host: str | None) -> list[SetAside]:
    """A report outlasts its guard, so what it lists on this machine is looked up again."""
    changes = (Change(*each) for each in report.aside)
    return [
        SetAside(each, aside.name_of(each, str(folder)), host) for each in changes if host or aside.is_waiting(each)
    ]


def names_in(report: GuardReport, workspace: Workspace) -> list[str]:
    found = _set_aside(report, workspace.folder, workspace.remote.host if workspace.remote else None)
    return list(dict.fromkeys(each.name for each in found))


def warning(names: list[str]) -> str:
    more = f", and {len(names) - NAMES_SHOWN} more" if names[NAMES_SHOWN:] else ""
    return (
        f"pibox set aside what git outside the box would have used: {', '.join(names[:NAMES_SHOWN])}{more}. "
        "The agent or an install script may have written that. "
        "To look at it, and to get it back if it is yours, run: pibox trust"
    )


def warn_of_news(workspace: Workspace) -> None:
    """Warns once of each thing that has been set aside. `status` lists them all."""
    with suppress(OSError):  # the guard may still be at the command's last change
        if not workspace.remote and time.time() - (workspace.folder / ".git/config").stat().st_ctime < SETTLING_TIME:
            time.sleep(SETTLING_TIME)
    report, file = read(workspace), _here(workspace) / "shown"
    shown = file.read_text().split() if file.exists() else []
    if (now := [Change(*each).digest for each in report.aside]) != shown:
        news = [each for each, digest in zip(report.aside, now, strict=True) if digest not in shown]
        if names := names_in(report._replace(aside=news), workspace):
            log.warning("%s", warning(names))
        write_atomically(file, " ".join(now).encode())


def require_not_paused(workspace: Workspace) -> None:
    for _ in range(20):
        if not (report := read(workspace)).paused:
            return
        if report.cause not in _approved():
            break
        time.sleep(0.05)  # the guard is about to let the box go on
    raise pause_of(report)


def pause_of(report: GuardReport) -> StepFailed:
    hint = f"To end what runs in the box and go on, run: {advise('recreate')}"
    if report.cause:
        hint += "\nIf you want that setting, approve it with `pibox trust`. The box then goes on."
    return StepFailed("box-paused", f"The guard has paused the box, because {report.paused}.", hint)


def waiting(workspace: Workspace) -> list[SetAside]:
    """Returns what has been set aside for any box of the workspace, and is not approved."""
    found, approved = [], _approved()
    for file in sorted(workspace.state.glob(f"**/guard/**/{REPORT}")):
        kind, name, *_ = file.relative_to(workspace.state).parts
        found += _set_aside(_parse(file), workspace.root, name if kind == "hosts" else None)
    return [each for each in dict.fromkeys(found) if not (each.host and each.change.digest in approved)]


def _approved_file() -> Path:
    return state_folder() / "git-approvals" / APPROVED


def _approved() -> list[str]:
    return _approved_file().read_text().split() if _approved_file().exists() else []


def approve(chosen: list[SetAside]) -> None:
    """On a host, the guard brings them back once `send_approvals` has told it."""
    with flock(_approved_file().with_suffix(".lock")):
        digests = dict.fromkeys([*_approved(), *(each.change.digest for each in chosen)])
        write_atomically(_approved_file(), "".join(f"{each}\n" for each in digests).encode())
    for each in (each for each in chosen if not each.host):
        aside.bring_back(each.change)


def send_approvals(workspace: Workspace) -> None:
    if workspace.remote and inputs.watch(_approved_file()).exists():
        script = f'umask 077; mkdir -p "$0" && cat >"$0/$$" && mv "$0/$$" "$0/{APPROVED}"'
        command = ["sh", "-c", script, str(approvals_of(workspace))]
        workspace.machine.run(command, stdin=_approved_file().read_bytes(), timeout=60)
