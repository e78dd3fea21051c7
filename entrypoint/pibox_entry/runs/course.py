"""The course of a run: the agent works, a new box checks its branch, and a failed check may go back to the agent.

Each phase has a box of its own, which reports how the phase has ended. pibox on the user's machine, or the depot on a
cluster, adds that to the run's record with `next_state`. The host's `Progress` has a record's fields.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .events import TOKENS, number_of, table_of

Record = dict[str, Any]
AGENT, CHECKS = "agent", "checks"
OUTPUT_SENT = 4000
INTERRUPTED = (
    "Your machine was lost, and this is a new one with your work up to its last save. Look at what is there, and "
    "finish the task."
)
ON_A_FRESH_CHECKOUT = "Your work was committed, and checked on a fresh checkout of the branch in a new machine."


class Limits(NamedTuple):
    """They cover all attempts together."""

    checks: Sequence[str]
    retries: int
    timeout: float
    max_cost: float | None


def first_state() -> Record:
    return {"phase": AGENT, "prompt": "", "attempts": 1, "retries": 0, "phases": 0, "cost": 0, "seconds": 0}


def next_state(record: Mapping[str, Any], seen: Mapping[str, Any], limits: Limits) -> Record:
    """Returns the record after a phase. Until it has a `state`, its `phase` is the one to start.

    A report without a `state` is from a box that was lost. The agent can write a report, so none of it is trusted to
    have the right type, and only the checks' own box can say that they have passed.
    """
    new = {**record, **_totals(record, seen), "phases": record["phases"] + 1}
    state, reason = seen.get("state"), str(seen.get("reason", ""))
    if record["phase"] == AGENT:
        new.update({key: seen[key] for key in ("work", "answer") if seen.get(key)}, problem=seen.get("problem", ""))
        new.update({key: bool(seen.get(key)) for key in ("is_unfinished", "has_crashed")})
    else:
        new["checks"] = seen.get("checks", [])
    if not state:
        has_begun = record["phase"] == AGENT and any(table_of(seen.get("tokens")).values())
        new.update({"prompt": INTERRUPTED} if has_begun else {}, losses=record.get("losses", 0) + 1)
        return _unless_spent(new, limits)
    if state == "passed" and record["phase"] == AGENT and limits.checks:
        return _unless_spent({**new, "phase": CHECKS, "checks": []}, limits)
    if state != "failed" or not (record["phase"] == CHECKS or seen.get("is_unfinished")):
        return {**new, "state": state, "reason": reason}
    ended = {**new, "state": state, "reason": reason + (_lacking(new) if record["phase"] == CHECKS else "")}
    if record["retries"] >= limits.retries:
        return ended
    again = carried_on(ended, feedback(ended), limits)
    return ended if again.get("state") else {**again, "retries": record["retries"] + 1}


def carried_on(record: Mapping[str, Any], prompt: str, limits: Limits) -> Record:
    """Returns the record of a run that has ended, for another attempt. It has a `state` if a limit forbids that."""
    fresh: Record = {"state": None, "reason": "", "phase": AGENT, "prompt": prompt, "checks": [], "retries": 0}
    return _unless_spent({**record, **fresh, "attempts": record["attempts"] + 1}, limits)


def checked_again(record: Mapping[str, Any], limits: Limits) -> Record:
    return _unless_spent({**record, "state": None, "reason": "", "phase": CHECKS, "checks": [], "retries": 0}, limits)


def feedback(record: Mapping[str, Any]) -> str:
    """Tells the agent why its run has failed."""
    parts = [f"{ON_A_FRESH_CHECKOUT} {record['reason']}" if record["phase"] == CHECKS else record["reason"]]
    checks = record.get("checks")
    for check in map(table_of, checks if isinstance(checks, list) else []):
        if not check.get("passed"):
            parts.append(
                f"The end of the output of `{check.get('command')}`:\n{str(check.get('output'))[-OUTPUT_SENT:]}"
            )
    return "\n\n".join([*parts, "Fix the cause. Do not weaken the checks."])


def _totals(record: Mapping[str, Any], seen: Mapping[str, Any]) -> Record:
    old, new = table_of(record.get("tokens")), table_of(seen.get("tokens"))
    tokens = {kind: int(old.get(kind, 0) + number_of(new.get(kind))) for kind in TOKENS.values()}
    return {"tokens": tokens, **{key: record[key] + number_of(seen.get(key)) for key in ("cost", "seconds")}}


def _unless_spent(record: Record, limits: Limits) -> Record:
    if record["seconds"] >= limits.timeout:
        return {**record, "state": "timeout", "reason": "Its time was up."}
    if record["phase"] == AGENT and limits.max_cost is not None and record["cost"] >= limits.max_cost:
        return {**record, "state": "over-budget", "reason": over_budget(record["cost"])}
    return record


def not_started(record: Mapping[str, Any], cause: str) -> str:
    return f"{'Its checks' if record['phase'] == CHECKS else 'It'} could not be started. {cause}".strip()


def over_budget(cost: float) -> str:
    return f"It had spent ${cost:.2f}, which reached its --max-cost."


def _lacking(record: Record) -> str:
    left = table_of(record.get("work")).get("left_files")
    paths = [str(table_of(each).get("path")) for each in left] if isinstance(left, list) else []
    more = f" and {len(paths) - 5} more" if paths[5:] else ""
    return f" The branch lacks {', '.join(paths[:5])}{more}, which git ignores or could not add." if paths else ""
