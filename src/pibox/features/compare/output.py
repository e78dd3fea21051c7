"""Shows a comparison: the question before it, and its table, chart and remarks."""

from collections import Counter

from pibox.command.changes import counted
from pibox.core.errors import StepFailed
from pibox.features.compare.comparison import SIDES, Comparison, Outcome, Plan
from pibox.features.compare.statistics import FEWEST_PAIRS, MEASURES, POINTS, SHARE, Finding, finding
from pibox.system.console import Result, printable
from pibox.system.tables import rendered, text_table

TITLES = {"passed": "Passed", "cost": "Cost of a run", "tokens": "Tokens", "seconds": "Time"}
FORMS = {"passed": "{:.0%}", "cost": "${:.4f}", "tokens": "{:,.0f}", "seconds": "{:,.1f} s"}
HALF_WIDTH = 10  # characters of the chart, for 100% or 100 points


def announcement(plan: Plan, cap: float | None, share: float | None) -> str:
    runs = f"This makes {counted(plan.new_runs + len(plan.under_way), 'run')}"
    runs += f", including {len(plan.under_way)} that an earlier command left" if plan.under_way else ""
    if cap is None or share is None:
        return f"{runs}. Without --max-cost, nothing limits what they cost."
    earlier = f", including ${plan.spent:.2f} so far" if plan.spent else ""
    share = share if plan.new_runs else plan.under_way[0].order.max_cost or share
    return f"{runs}. They cost at most ${cap:.2f}{earlier}, and each is stopped at ${share:.3g}."


def comparison_result(comparison: Comparison) -> Result:
    tasks = [pairs for pairs in comparison.pairs() if pairs]
    runs = [each for pairs in tasks for pair in pairs for each in pair]
    findings = {
        name: finding(
            [[(getattr(old, name), getattr(new, name)) for old, new in pairs] for pairs in tasks],
            is_a_rate=name == "passed",
        )
        for name in MEASURES
    }
    left_out = [each for each in comparison.record.outcomes.values() if not each.counts and each.state != "stopped"]
    count, tools = len(runs) // 2, sorted(set().union(*comparison.set_ups.tools.values()))
    calls = sum(each.calls for each in runs) if tools else None
    missing = comparison.plan().new_runs
    remarks = [
        f"{counted(count, 'pair')} on {counted(len(tasks), 'task')}, for ${comparison.spent:.2f} in all.",
        *(["With one task, this says nothing about any other."] if len(tasks) == 1 else []),
        *([_calls(runs, tools)] if tools and runs else []),
        *_limits(runs),
        *([] if any(each.checks for each in comparison.requests) else ["With no --check, a run passes if it ends."]),
        *_advice(findings, count, len(tasks)),
        *([_left_out(left_out)] if left_out else []),
    ]
    if missing:
        is_capped = not left_out
        way = "raise --max-cost" if is_capped and comparison.cap else "run the same command again"
        remarks.append(f"{counted(missing, 'run')} did not count, or did not start. To make up for that, {way}.")
    fields = {"pairs": count, "tasks": len(tasks), "calls": calls, "spent": round(comparison.spent, 6)}
    fields_of = {name: each._asdict() for name, each in findings.items()}
    rows = (_row(name, each) for name, each in findings.items())
    table = rendered(text_table(("", "Present", "Changed", "Difference", "lower <-> higher", "Verdict"), rows))
    return Result(
        "\n\n".join([*([table] if count else []), printable("\n".join(remarks))]),
        {**fields, **fields_of, "left_out": len(left_out)},
        None if count else StepFailed("run-failed", "No pair of runs could be compared."),
    )


def _row(name: str, found: Finding) -> list[str]:
    values = [FORMS[name].format(each or 0) for each in (found.before, found.after)]
    scale = 1 if name == "passed" else found.before
    if found.low is None or found.high is None or not scale:
        return [TITLES[name], *values, "-", "", found.verdict]
    low, high, middle = (each / scale for each in (found.low, found.high, (found.after or 0) - (found.before or 0)))
    interval = f"{low * 100:+.0f} to {high * 100:+.0f} points" if name == "passed" else f"{low:+.0%} to {high:+.0%}"
    return [TITLES[name], *values, interval, _bar(low, middle, high), found.verdict]


def _bar(*shares: float) -> str:
    low, middle, high = (round(max(-1, min(1, each)) * HALF_WIDTH) for each in shares)
    marks = dict.fromkeys(range(low, high + 1), "=") | {middle: "o"} | {0: "|"}
    return "".join(marks.get(place, ".") for place in range(-HALF_WIDTH, HALF_WIDTH + 1))


def _calls(runs: list[Outcome], tools: list[str]) -> str:
    names = ", ".join(tools[:5]) + (f" and {len(tools) - 5} more" if tools[5:] else "")
    if not any(each.calls for each in runs):
        return f"The agent never called a tool of the packages that you changed: {names}."
    times, using = sum(each.calls for each in runs), sum(bool(each.calls) for each in runs)
    how_often = f"{counted(times, 'time')}, in {counted(using, 'run')}"
    return f"The agent called the tools of the packages that you changed {how_often}: {names}."


def _by_side(runs: list[Outcome]) -> str:
    sides = Counter(each.side for each in runs)
    return "{} with the present set-up, {} with the changed one".format(*(sides[side] for side in SIDES))


def _limits(runs: list[Outcome]) -> list[str]:
    return [
        f"Some runs reached their {limit} ({_by_side(cut)}). They count as not passed, with what they had used by then."
        for state, limit in (("over-budget", "share of --max-cost"), ("timeout", "--timeout"))
        if (cut := [each for each in runs if each.state == state])
    ]


def _left_out(runs: list[Outcome]) -> str:
    reason = " ".join(runs[-1].reason.split())[:300]
    return f"Runs that failed for a reason outside the agent count for neither side ({_by_side(runs)}). {reason}"


def _advice(findings: dict[str, Finding], pairs: int, tasks: int) -> list[str]:
    if pairs < FEWEST_PAIRS:
        guide = "A change of 20% in cost usually takes 15 to 40 pairs, and ten points of pass rate over 200."
        return [f"A verdict needs at least {FEWEST_PAIRS} pairs. {guide}"]
    aims = {name: f"{SHARE:.0%} in {name.replace('seconds', 'time')}" for name in MEASURES}
    aims["passed"] = f"{POINTS * 100:.0f} points of pass rate"
    needs = [f"{more:,} more for {aim}" for name, aim in aims.items() if (more := findings[name].more_pairs)]
    too_large = [aim for name, aim in aims.items() if findings[name].more_pairs == 0 and findings[name].before]
    best = ", best on new tasks" if tasks > 1 else ""
    return [
        *([f"These pairs rule out a change of {', or of '.join(too_large)}."] if too_large else []),
        *([f"To see a change takes more pairs{best}: about {', '.join(needs)}."] if needs else []),
    ]
