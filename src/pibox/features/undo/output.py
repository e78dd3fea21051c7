"""Renders `diff` and `undo`."""

import re
import sys
from datetime import UTC, datetime
from typing import Any

from pibox.command.changes import Found, by_kind, counted, path_text, some, totals, visible
from pibox.core.advice import advise
from pibox.core.errors import StepFailed
from pibox.features.undo.undo import NO_CHECKPOINT_HINT, has_steps
from pibox.system.console import Result
from pibox.system.tables import rendered, text_table

PLAN_LINES, TEXT_WIDTH = 40, 50
KINDS = {"pi": "session", "prompt": "prompt", "undo": "undo"}
UNDOING = {"added": "delete", "removed": "bring back", "modified": "restore"}
NO_PATCH = {"binary": "binary", "large": "too large to show"}


def _timed(step: Found) -> dict[str, Any]:
    return {**step, "time": datetime.fromtimestamp(step["time"], UTC).isoformat(timespec="seconds")}


def _local_time(step: Found) -> str:
    return f"{datetime.fromtimestamp(step['time']):%Y-%m-%d %H:%M:%S}"


def _span(found: Found) -> str:
    step = found["snapshot"]
    named = f"the {KINDS[step['reason']]} {step['id']} ({_local_time(step)})"
    return f"since the start of {named}" if found["all"] else f"in {named}"


def _part(found: Found) -> list[str]:
    return ["--home"] if found["part"] == "home" else []


def list_result(sessions: list[Found]) -> Result:
    rows = []
    for session in sessions:
        what = KINDS[session["reason"]] + ("" if "workspace" in session["parts"] else ", not of the workspace")
        rows.append((session["id"], _local_time(session), what, _counts(session["changed"])))
        for prompt in session["prompts"]:
            text = path_text(" ".join(prompt["text"].split()))
            text = f"{text[: TEXT_WIDTH - 3]}..." if text[TEXT_WIDTH:] else text
            rows.append((f"  {prompt['id']}", _local_time(prompt), f"  {text or 'prompt'}", _counts(prompt["changed"])))
    table = rendered(text_table(("Id", "Time", "What", "Files that it changed"), rows))
    text = f"{table}\nTo see what one of them changed, run: {advise('diff', 'ID')}"
    listed = [{**_timed(each), "prompts": [*map(_timed, each["prompts"])]} for each in sessions]
    return Result(text if sessions else f"There is no checkpoint yet. {NO_CHECKPOINT_HINT}", {"snapshots": listed})


def _counts(counts: dict[str, int] | None) -> str:
    """A snapshot in format 1 may not know them."""
    return "-" if counts is None else by_kind(counts) or "none"


def diff_result(found: Found) -> Result:
    """Everything but the patch comes first, where `git apply` skips it."""
    span = _span(found) if "snapshot" in found else f"in the run {found['run']}"
    notes = found.get("no_patch", {})
    nothing = "only git's own files have changed" if any(found["git_files"].values()) else "no file has changed"
    lines = [f"{span[0].upper()}{span[1:]}: {'; '.join(totals(found)) or nothing}."]
    for each in found["changes"]:
        note = f" ({NO_PATCH[notes[each['path']]]})" if each["path"] in notes else ""
        lines.append(f"  {each['change']:<10}{each['by']:<7}{path_text(each['path'])}{note}")
    lines += [f"  {'git':<10}{each['by']:<7}{_movement(each)}" for each in found["branches"]]
    if any(found["git_files"].values()):
        counts = ", ".join(f"{number:,} {kind}" for kind, number in found["git_files"].items() if number)
        lines.append(f"  {'git':<17}its own files: {counts}")
    lines += [f"  {'unknown':<17}{path_text(path)} cannot be read" for path in found["unreadable"]]
    if found.get("kept") and not found["all"]:
        command = advise("diff", found["snapshot"]["id"], "--all", *_part(found))
        lines += ["", f"You or something else changed {some(found['kept'], 5)}. To see that too, run: {command}"]
    if later := [each for each in found["changes"] if each["runs_later"]]:
        lines += ["", "Review these first, because they may run outside the box:"]
        lines += [f"  {path_text(each['path'])}: {each['runs_later']}" for each in later]
    if patch := found.get("patch", "").removesuffix("\n"):
        lines += ["", _for_a_terminal(patch) if sys.stdout.isatty() else patch]
    fields = {**found, **({"snapshot": _timed(found["snapshot"])} if "snapshot" in found else {})}
    return Result("\n".join(lines), fields, summary=lines[0])


def _for_a_terminal(patch: str) -> str:
    from rich.text import Text

    text = Text(visible(patch.replace("\r\n", "\n")))
    for pattern, style in ((r"\+.*", "green"), (r"-.*", "red"), (r"@@.*", "cyan"), (r"diff --git .*", "bold")):
        text.highlight_regex(f"(?m)^{pattern}", style)
    return rendered(text)


def _movement(branch: Found) -> str:
    old, new = _short(branch["before"]), _short(branch["after"])
    how = f"moved from {old} to {new}" if old and new else f"removed (was {old})" if old else f"added at {new}"
    return f"{path_text(branch['name'])} {how}"


def _movement_back(branch: Found) -> str:
    name, old, new = path_text(branch["name"]), _short(branch["before"]), _short(branch["after"])
    return f"move {name} from {new} back to {old}" if old and new else f"bring back {name}" if old else f"remove {name}"


def _short(commit: str | None) -> str:
    return path_text(re.sub(r"^([0-9a-f]{8})[0-9a-f]{32,}$", r"\1", commit or ""))


def _at_most(lines: list[str], *, whole: bool = False) -> list[str]:
    if whole or not lines[PLAN_LINES:]:
        return lines
    return [*lines[:PLAN_LINES], f"  and {len(lines) - PLAN_LINES:,} more. --dry-run lists them all."]


def _step(change: Found, *, is_exact: bool) -> str:
    line = f"  {UNDOING[change['change']]:<12}{path_text(change['path'])}"
    if is_exact and change["by"] != "agent":
        return f"{line} (this takes back your change too)"
    return f"{line} (your own change stays)" if change["by"] == "both" else line


def _step_in_git(branch: Found, *, is_exact: bool) -> str:
    line = f"  {'in git':<12}{_movement_back(branch)}"
    return f"{line} (this takes back your change too)" if is_exact and branch["by"] != "agent" else line


def plan_text(found: Found, *, whole: bool = False) -> str:
    steps = _at_most([_step(each, is_exact=found["all"]) for each in found["changes"]], whole=whole)
    steps += _at_most([_step_in_git(each, is_exact=found["all"]) for each in found["branches"]], whole=whole)
    if any(found["git_files"].values()):
        steps.append(f"  {'in git':<12}restore what is staged, or other files in its folder")
    heading = f"To take back what changed {_span(found)}:" if steps else _nothing_to_undo(found)
    left = _at_most([f"  {'leave':<12}{line}" for line in _reasons(found)], whole=whole)
    return "\n".join([heading, *steps, *left, *_kept(found, whole=whole)])


def _reasons(found: Found) -> list[str]:
    return [f"{path_text(each['path'])}: {path_text(each['reason'])}" for each in found["not_undone"]]


def _kept(found: Found, *, whole: bool = False) -> list[str]:
    names = [*map(path_text, found["kept"]), *(f"{path_text(name)} in git" for name in found["kept_in_git"])]
    lines = _at_most([f"  {'keep':<12}{name}" for name in names], whole=whole)
    if lines and not found["all"]:
        command = advise("undo", found["snapshot"]["id"], "--all", *_part(found))
        lines.append(f"You, another prompt or a running program changed what is kept. To undo that too, run: {command}")
    if found["replaced"]:
        lines.append(
            f"The agent's changes to {some(found['replaced'])} are no longer in the files. If you have stashed them, "
            "or committed them on another branch, they are still there."
        )
    if found["left_out"]:
        lines.append(f"Checkpoints leave out {some(found['left_out'])}, so undo cannot put that right. Build it again.")
    return lines


def _nothing_to_undo(found: Found) -> str:
    if found["not_undone"]:
        return f"Nothing that changed {_span(found)} can be taken back."
    return f"There is nothing to take back {_span(found)}. To see the others, run: {advise('undo', '--list')}"


def _undo_fields(found: Found) -> dict[str, Any]:
    fields = {name: found[name] for name in ("changes", "branches", "git_files", "not_undone")}
    return {"snapshot": _timed(found["snapshot"]), **fields, "kept": [*found["kept"], *found["kept_in_git"]]}


def plan_result(found: Found) -> Result:
    fields = {"restored": None, "saved": None, "dry_run": True}
    return Result(plan_text(found, whole=True), fields | _undo_fields(found))


def undo_result(found: Found) -> Result:
    lines, error = [_nothing_to_undo(found)], None
    if has_steps(found):
        done = [counted(len(found["changes"]), "file")] if found["changes"] else []
        done += ["git"] if found["branches"] or any(found["git_files"].values()) else []
        lines = [f"Took back the changes to {' and to '.join(done)} {_span(found)}."]
        lines += _at_most([f"  {'in git':<12}{_movement_back(each)}" for each in found["branches"]])
    lines += _kept(found)
    if found["saved"]:
        lines.append(f"To take this undo back, run: {advise('undo', found['saved'], *_part(found))}")
    if found["lost"]:
        lines.append(f"That will not bring back {some(found['lost'])}, which could not be saved first.")
    if left := _reasons(found):
        heading = f"{counted(len(left), 'change was', 'changes were')} not undone:"
        hint = f"To see what is left of the changes, run: {advise('diff', found['snapshot']['id'], *_part(found))}"
        error = StepFailed("undo-incomplete", "\n".join([heading, *_at_most([f"  {each}" for each in left])]), hint)
    fields = {"restored": found["snapshot"]["id"], "saved": found["saved"], "dry_run": False}
    return Result("\n".join(lines), fields | _undo_fields(found), error)
