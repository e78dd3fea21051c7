"""Renders `diff` and `undo`."""

import re
import sys
from datetime import UTC, datetime
from typing import Any

from pibox.cli.render.changes import Found, by_kind, counted, path_text, totals, visible
from pibox.cli.render.console import Result
from pibox.cli.render.tables import rendered, text_table
from pibox.commands.snapshots.undo import NO_SNAPSHOT_HINT
from pibox.core.advice import advise
from pibox.core.errors import StepFailed

PLAN_LINES = 40
REASONS = {"pi": "before pi", "undo": "before an undo"}
UNDOING = {"added": "delete", "removed": "bring back", "modified": "restore"}
NO_PATCH = {"binary": "binary", "large": "too large to show"}


def _snapshot_fields(snapshot: Found) -> dict[str, Any]:
    return {**snapshot, "time": datetime.fromtimestamp(snapshot["time"], UTC).isoformat(timespec="seconds")}


def _local_time(snapshot: Found) -> str:
    return f"{datetime.fromtimestamp(snapshot['time']):%Y-%m-%d %H:%M:%S}"


def _named(snapshot: Found) -> str:
    return f"the snapshot {snapshot['id']} ({_local_time(snapshot)}, {REASONS[snapshot['reason']]})"


def list_result(snapshots: list[Found]) -> Result:
    names = {"workspace": "workspace", "home": "pi's folder"}
    rows = (
        (
            each["id"],
            _local_time(each),
            REASONS[each["reason"]],
            ", ".join(names[part] for part in each["parts"]),
            _changed_by_pi(each["changed"]),
        )
        for each in snapshots
    )
    table = rendered(text_table(("Snapshot", "Time", "Taken", "Holds", "Files changed while that pi ran"), rows))
    text = f"{table}\nTo see what has changed since a snapshot, run: {advise('diff', 'SNAPSHOT', '--stat')}"
    none = f"There is no snapshot yet. {NO_SNAPSHOT_HINT}"
    return Result(text if snapshots else none, {"snapshots": list(map(_snapshot_fields, snapshots))})


def _changed_by_pi(counts: dict[str, int] | None) -> str:
    """It is not known for a pi that was detached or killed, or is still running."""
    return "-" if counts is None else by_kind(counts) or "none"


def diff_result(found: Found) -> Result:
    """Everything but the patch comes first, where `git apply` skips it."""
    since = f"Since {_named(found['snapshot'])}" if "snapshot" in found else f"In the run {found['run']}"
    notes = found.get("no_patch", {})
    nothing = "only git's own files have changed" if any(found["git_files"].values()) else "no file has changed"
    lines = [f"{since}: {'; '.join(totals(found)) or nothing}."]
    for each in found["changes"]:
        note = f" ({NO_PATCH[notes[each['path']]]})" if each["path"] in notes else ""
        lines.append(f"  {each['change']:<10}{path_text(each['path'])}{note}")
    lines += [f"  {'git':<10}{_movement(**each)}" for each in found["branches"]]
    if any(found["git_files"].values()):
        counts = ", ".join(f"{number:,} {kind}" for kind, number in found["git_files"].items() if number)
        lines.append(f"  {'git':<10}its own files: {counts}")
    lines += [f"  {'unknown':<10}{path_text(path)} cannot be read" for path in found["unreadable"]]
    if later := [each for each in found["changes"] if each["runs_later"]]:
        lines += ["", "Review these first, because they may run outside the box:"]
        lines += [f"  {path_text(each['path'])}: {each['runs_later']}" for each in later]
    if patch := found.get("patch", "").removesuffix("\n"):
        lines += ["", _for_a_terminal(patch) if sys.stdout.isatty() else patch]
    fields = {**found, **({"snapshot": _snapshot_fields(found["snapshot"])} if "snapshot" in found else {})}
    return Result("\n".join(lines), fields, summary=lines[0])


def _for_a_terminal(patch: str) -> str:
    from rich.text import Text

    text = Text(visible(patch.replace("\r\n", "\n")))
    for pattern, style in ((r"\+.*", "green"), (r"-.*", "red"), (r"@@.*", "cyan"), (r"diff --git .*", "bold")):
        text.highlight_regex(f"(?m)^{pattern}", style)
    return rendered(text)


def _movement(name: str, before: str | None, after: str | None) -> str:
    old, new = _short(before), _short(after)
    how = f"moved from {old} to {new}" if old and new else f"removed (was {old})" if old else f"added at {new}"
    return f"{path_text(name)} {how}"


def _movement_back(name: str, before: str | None, after: str | None) -> str:
    name, old, new = path_text(name), _short(before), _short(after)
    return f"move {name} from {new} back to {old}" if old and new else f"bring back {name}" if old else f"remove {name}"


def _short(commit: str | None) -> str:
    return path_text(re.sub(r"^([0-9a-f]{8})[0-9a-f]{32,}$", r"\1", commit or ""))


def plan_text(found: Found, *, whole: bool = False) -> str:
    steps = [f"  {UNDOING[each['change']]:<12}{path_text(each['path'])}" for each in found["changes"]]
    if not whole and steps[PLAN_LINES:]:
        steps[PLAN_LINES:] = [f"  and {len(steps) - PLAN_LINES:,} more. To see them all, add --dry-run."]
    steps += [f"  {'in git':<12}{_movement_back(**each)}" for each in found["branches"]]
    if number := sum(found["git_files"].values()):
        steps.append(f"  {'restore':<12}{counted(number, 'file')} in git's folder")
    steps += [f"  {'unlock':<12}{path_text(path)}, and restore what is in it" for path in found["unreadable"]]
    if not steps:
        return _nothing_changed(found["snapshot"])
    return "\n".join([f"To go back to {_named(found['snapshot'])}:", *steps, *_kept(found)])


def _kept(found: Found) -> list[str]:
    return [f"  {'keep':<12}{path_text(name)}" for name in found["kept"][:PLAN_LINES]]


def _nothing_changed(snapshot: Found) -> str:
    return f"Nothing has changed since {_named(snapshot)}. To see the older ones, run: {advise('undo', '--list')}"


def _undo_fields(found: Found) -> dict[str, Any]:
    return {name: found[name] for name in ("changes", "branches", "git_files", "kept")}


def plan_result(found: Found) -> Result:
    fields = {"restored": None, "saved": None, "snapshot": _snapshot_fields(found["snapshot"]), "dry_run": True}
    return Result(plan_text(found, whole=True), fields | _undo_fields(found))


def undo_result(found: Found, *, home: bool) -> Result:
    snapshot, saved, failures = found["snapshot"], found["saved"], found["failures"]
    text = _nothing_changed(snapshot)
    if saved:
        done = [counted(len(found["changes"]), "file")] if found["changes"] else []
        done += ["git's folder"] if any(found["git_files"].values()) else []
        back = advise("undo", saved, *(["--home"] if home else []))
        lines = [f"Restored {' and '.join(done)} from {_named(snapshot)}."]
        lines += [
            f"  {'in git':<12}{_movement(each['name'], each['after'], each['before'])}" for each in found["branches"]
        ]
        text = "\n".join([*lines, *_kept(found), f"To take that back, run: {back}"])
    message = "\n  ".join([f"{counted(len(failures), 'path')} could not be restored:", *failures[:10]])
    error = StepFailed("undo-incomplete", message, "Put that right, and run this again.") if failures else None
    fields = {"restored": snapshot["id"], "saved": saved, "snapshot": _snapshot_fields(snapshot), "dry_run": False}
    return Result(text, fields | _undo_fields(found), error)
