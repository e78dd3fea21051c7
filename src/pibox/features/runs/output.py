"""Shows runs: the receipt of one, the table of several, and a run's changes."""

import os
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from rich.text import Text

from pibox.command.changes import counted
from pibox.core.errors import BadInput, PiboxError, StepFailed
from pibox.features.runs.records import Records, Run
from pibox.features.runs.runs import agent_log, current_run, state_log
from pibox.project.workspace import Workspace
from pibox.system.console import Result, printable
from pibox.system.tables import LiveLines, rendered, text_table
from pibox.targets.box.repository import Changed, Repository
from pibox_entry.snapshots import runs_later

COLOURS = {"passed": "green", "running": "cyan", "queued": ""}
OUTPUT_LINES = 10
MORE = {"timeout": ("--timeout", "TIME"), "over-budget": ("--max-cost", "DOLLARS")}
PATCH_LIMIT = 16 * 2**20


def showing(names: list[str]) -> AbstractContextManager[object]:
    """A single run prints all that its agent does."""
    state_log.disabled = len(names) == 1  # its receipt follows at once
    return LiveLines(names, current_run.get, only_live=agent_log.name).showing() if names[1:] else nullcontext()


def _fields(run: Run, records: Records) -> dict[str, Any]:
    progress, transcripts = run.progress, records.transcripts(run)
    return {
        **run.model_dump(include={"name", "state", "reason", "prompt", "commits", "denied", "notes", "left_behind"}),
        **progress.model_dump(include={"answer", "tokens", "checks", "attempts"}),
        "branch": run.branch if run.is_fetched else None,
        "base": run.order.base,
        "diff": run.size.model_dump(),
        "cost": round(progress.cost, 6),
        "seconds": round(progress.seconds, 1),
        "created": datetime.fromtimestamp(run.created, UTC).isoformat(timespec="seconds"),
        "host": run.order.host,
        "cluster": run.order.selection.cluster,
        "transcripts": str(transcripts) if transcripts.exists() else None,
        "volume": run.clone,
    }


def runs_result(
    runs: list[Run],
    records: Records,
    *,
    judged: Collection[str] = (),
    merged: Collection[str] = (),
    as_table: bool = False,
) -> Result:
    """The command fails unless each run in `judged` has passed and has its branch."""
    text = _table(runs, merged) if as_table or len(runs) != 1 else _receipt(runs[0], records, merged)
    bad = [run.name for run in runs if run.name in judged and run.has_ended and not _is_good(run)]
    message = f"{len(bad)} of {len(judged)} runs did not pass." if len(judged) > 1 else "The run did not pass."
    if bad and all(run.state == "passed" for run in runs if run.name in bad):
        message = f"The branch of {', '.join(bad)} is not the work that has passed."
    fields = {"runs": [_fields(run, records) | {"merged": run.name in merged} for run in runs]}
    return Result(text, fields, StepFailed("run-failed", message) if bad else None)


def _is_good(run: Run) -> bool:
    return run.state == "passed" and run.is_fetched and run.is_settled and not run.reason


def _duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return (
        f"{minutes // 60} h {minutes % 60} min"
        if minutes >= 60
        else f"{minutes} min {rest} s"
        if minutes
        else f"{rest} s"
    )


def _size(run: Run) -> str:
    size = run.size
    return f"{counted(size.files, 'file')}, +{size.insertions:,} -{size.deletions:,}" if size.files else "no change"


def _receipt(run: Run, records: Records, merged: Collection[str]) -> str:
    progress = run.progress
    rows = [("run", run.name), ("state", f"{run.state}. {run.reason}" if run.reason else run.state)]
    rows += [("" if number else "answer", line) for number, line in enumerate(progress.answer.splitlines())]
    if run.is_fetched:
        rows.append(("branch", f"{run.branch}: {counted(run.commits, 'commit')}, {_size(run)}"))
    for check in progress.checks:
        rows.append(("check", f"{'passed' if check.passed else 'FAILED'}: {check.command}"))
        rows += [("", f"  {line}") for line in check.output.splitlines()[-OUTPUT_LINES:] if not check.passed]
    rows += [("attempts", str(progress.attempts))] if progress.attempts > 1 else []
    if run.has_ended and (run.launched or run.is_fetched):
        tokens = f"{sum(progress.tokens.values()):,} tokens"
        rows += [("time", _duration(progress.seconds)), ("cost", f"${progress.cost:.2f}, {tokens}")]
    rows += [("denied", ", ".join(run.denied[:20]))] if run.denied else []
    rows += [("transcript", str(records.transcripts(run)))] if records.transcripts(run).exists() else []
    rows += [("left behind", f"{each.what}: {each.why}") for each in run.left_behind]
    rows += [("note", note) for note in run.notes]
    facts = "\n".join(f"{label:<12}{text}".rstrip() for label, text in rows)
    return printable("\n\n".join(filter(None, [facts, _next_steps([run], merged, _is_on_github(records.workspace))])))


def _table(runs: list[Run], merged: Collection[str]) -> str:
    if not runs:
        return 'There are no runs. To start one, run: pibox run "Fix the failing tests"'
    has_places = any(run.order.place for run in runs)
    rows = (
        (
            run.name,
            *([run.order.place or "-"] if has_places else []),
            Text(run.state, COLOURS.get(run.state, "bold red")),
            "merged" if run.name in merged else _size(run) if run.is_fetched else "-",
            f"{sum(each.passed for each in run.progress.checks)}/{len(run.order.checks)}" if run.order.checks else "-",
            _duration(run.progress.seconds) if run.progress.seconds else "-",
            f"${run.progress.cost:.2f}"
            if (run.launched or run.is_fetched) and (run.has_ended or not run.order.job)
            else "-",
            _start_of(run.prompt),
        )
        for run in runs
    )
    headings = ("Run", *(["On"] if has_places else []), "State", "Changes", "Checks", "Time", "Cost", "Task")
    remarks = [
        f"{run.name}: {text}" for run in runs for text in (run.reason, *run.notes, _denied(run), _left(run)) if text
    ]
    parts = [rendered(text_table(headings, rows)), printable("\n".join(remarks)), _next_steps(runs, merged)]
    return "\n\n".join(filter(None, parts))


def _denied(run: Run) -> str:
    return f"The seal denied {', '.join(run.denied[:5])}." if run.denied else ""


def _left(run: Run) -> str:
    if not run.left_behind:
        return ""
    more = f" and {len(run.left_behind) - 1} more" if run.left_behind[1:] else ""
    return f"Its branch lacks {run.left_behind[0].what}{more}. See: {run.advise('runs', run.name)}"


def _start_of(prompt: str) -> str:
    line = " ".join(prompt.split())
    return line if len(line) <= 40 else f"{line[:37]}..."


def _is_on_github(workspace: Workspace) -> bool:
    with suppress(PiboxError):
        return "github" in Repository.of(workspace).origin().lower()
    return False


def _next_steps(runs: list[Run], merged: Collection[str], is_on_github: bool = False) -> str:
    def name_of(some: list[Run]) -> str:
        return some[0].name if len(runs) == 1 else "NAME"

    steps: dict[str, object] = {}
    if active := [run for run in runs if not run.has_ended]:
        steps["To watch"] = active[0].advise("logs", "--run", name_of(active), "--follow")
        waiting = active[0].advise("runs", "--wait")
        steps["To wait"] = "run the same compare command again" if active[0].order.trial else waiting
    if unfetched := [run for run in runs if run.has_ended and not run.is_settled]:
        steps["To fetch the work"] = unfetched[0].advise("runs")
    settled = [run for run in runs if run.is_settled]
    if changed := [run for run in settled if run.is_fetched and run.size.files and run.name not in merged]:
        steps |= {"To review": f"pibox diff --run {name_of(changed)}", "To keep": f"git merge pibox/{name_of(changed)}"}
        if is_on_github:
            branch = changed[0].branch
            steps["To propose"] = f"git push origin {branch} && gh pr create --fill --head {branch}"
    if failed := [run for run in settled if run.state != "passed" and run.is_fetched]:
        more = MORE.get(failed[0].state, ()) if len(runs) == 1 else ()
        steps["To go on"] = failed[0].advise("run", "--continue", name_of(failed), *more)
    if settled:
        steps["To clean up"] = settled[0].advise("runs", "--discard", name_of(settled))
    width = max(map(len, steps), default=0) + 1
    return "\n".join(f"{f'{purpose}:':<{width}} {command}" for purpose, command in steps.items())


def discarded_result(discarded: list[tuple[Run, str | None]]) -> Result:
    lines = []
    for run, commit in discarded:
        lines.append(
            f"Discarded the run {run.name}." + (f" Its branch {run.branch} was at {commit[:12]}." if commit else "")
        )
        lines += [printable(f"  It had left {each.what}. {each.why}") for each in run.left_behind]
    return Result(
        "\n".join(lines) or "No run has been merged.",
        {"runs": [], "discarded": [{"name": run.name, "commit": at} for run, at in discarded]},
    )


def work_of(workspace: Workspace, name: str, paths: list[str], *, with_patch: bool) -> dict[str, Any]:
    """Returns what a run has changed, in the form that the comparison with a snapshot has."""
    run = Records(workspace).require(name)
    if not (run.tip and run.is_fetched):
        message = f"The run {run.name} has no branch{'' if run.is_settled else ' yet'}."
        hint = run.reason if run.is_settled else f"To wait for it, run: {run.advise('runs', '--wait')}"
        raise BadInput("no-branch", message, hint)
    repository, base, tip = Repository.of(workspace), run.order.base, run.tip
    tip = repository.commit_of(f"refs/heads/{run.branch}") or tip  # which is what a merge would bring
    only = [os.path.relpath(Path(each).absolute(), workspace.root) for each in paths]
    if not repository.commit_of(tip):
        message = f"The repository no longer has the commit {tip[:8]}, with which the run {run.name} ended."
        raise BadInput("no-branch", message, "If an undo removed it, take that undo back. See: pibox undo --list")
    for path in only:
        if not (repository.files_at(base, [path]) or repository.files_at(tip, [path])):
            raise BadInput(
                "usage", f"The run {run.name} has no {path}, and neither has the commit that it started from."
            )

    def why(change: Changed) -> str | None:
        if change.change == "removed":
            return None
        if os.path.basename(change.path) == runs_later.PACKAGE:
            return runs_later.why_scripts_run(*(repository.content(commit, change.path) for commit in (base, tip)))
        return runs_later.why_it_runs(change.path)

    changes = [
        {"path": each.path, "change": each.change, "by": "agent", "runs_later": why(each)}
        for each in repository.changes(base, tip, only)
    ]
    found: dict[str, Any] = {"run": run.name, "changes": changes, "branches": [], "git_files": {}, "unreadable": []}
    if with_patch:
        if len(patch := repository.patch(base, tip, only, PATCH_LIMIT + 1)) > PATCH_LIMIT:
            raise BadInput(
                "usage", "The patch is over the limit of 16 MiB.", "Add --stat, or name some paths after `--`."
            )
        found["patch"] = os.fsdecode(patch)
    return found
