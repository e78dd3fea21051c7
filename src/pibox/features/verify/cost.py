"""`cost`: what each package adds to pi's start and to its requests, beside how often its tools are called."""

import logging
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from pibox.core.advice import advise
from pibox.core.errors import StepFailed, Unreachable
from pibox.features.verify import usage
from pibox.features.verify.own_setup import turn_on_own_setup
from pibox.features.verify.usage import Tally
from pibox.features.verify.verify import project_for_pi
from pibox.project import trust
from pibox.project.approved import ApprovedProject
from pibox.project.workspace import Workspace
from pibox.system.console import Result, printable
from pibox.system.tables import rendered, text_table
from pibox.targets.kinds import machine_target_of
from pibox.targets.protocol import MachineTarget
from pibox.verify.probe import TurnPlan

log = logging.getLogger(__name__)

DAYS = 30
STARTS = 3  # a busy machine only ever adds time, so the shortest of these counts
BAR_WIDTH = 10
MANY_TOKENS, SLOW_START = 500, 100  # from here on, a package whose tools are never called is pointed out
Cost = dict[str, Any]  # of one package


def measure(workspace: Workspace, ask: trust.Ask) -> dict[str, Any]:
    """Returns the costs that checks/costs.py describes, with the most expensive package first."""
    project = project_for_pi(target := machine_target_of(workspace), ask)
    log.info("Measuring on a throwaway copy of your set-up")
    verify_report = turn_on_own_setup(target, project, TurnPlan(starts=STARTS))
    if not (costs := verify_report.costs):
        lines = [f"{fault['subject']}: {fault['message']}" for fault in verify_report.turn_faults]
        message = "\n  ".join(
            [
                "pi did not get through two prompts, so there is nothing to measure.",
                *(lines or verify_report.failures()),
            ]
        )
        raise StepFailed("turn", message, f"Fix that, and check it with: {advise('verify', '--turn')}")
    verify_report.warn_of_turn()
    used = _usage(target, project)
    calls = used.by_name("call")
    packages = [each | {"calls": sum(calls.get(tool, 0) for tool in each["tools"])} for each in costs["packages"]]
    packages.sort(key=lambda each: (-each["breaks_cache"], -each["prompt_tokens"], -each["start_ms"]))
    return costs | {"packages": packages, "transcripts": used.count("transcript")}


def _usage(target: MachineTarget, project: ApprovedProject) -> Tally:
    tally = Tally()
    try:
        usage.read_transcripts(tally, usage.moment(f"{DAYS}d"), target, project)
    except Unreachable as error:
        if error.code != "no-volume":
            raise
    if unreadable := list(tally.by_name("unreadable")):
        log.warning("%s cannot be read, so the numbers of calls may be too low.", unreadable[0])
    return tally


def cost_result(costs: dict[str, Any]) -> Result:
    packages = costs["packages"]
    rows = zip(
        (each["name"] for each in packages),
        _with_bars([each["prompt_tokens"] for each in packages]),
        _with_bars([each["start_ms"] for each in packages]),
        (Text("breaks", "bold red") if each["breaks_cache"] else "-" for each in packages),
        (each["calls"] if each["tools"] else "-" for each in packages),
        strict=True,
    )
    headings = ("Package", "Tokens", "Start (ms)", "Cache", "Calls")
    table: list[RenderableType] = [text_table(headings, rows), ""] if packages else []
    tokens, start = (sum(each[key] for each in packages) for key in ("prompt_tokens", "start_ms"))
    about_calls = (
        f"Calls are those of a package's tools in the last {DAYS} days."
        if costs["transcripts"]
        else f"There are no calls to count, because pi has not been used here in the last {DAYS} days."
    )
    lines = [
        f"Packages add about {tokens:,} of the {costs['request_tokens']:,} tokens in every request, "
        f"and {start:,} ms to pi's start.",
        *([about_calls] if packages else []),
        *_findings(costs),
    ]
    return Result(rendered(*table, *(Text(printable(line)) for line in lines)), costs, summary=lines[0])


def _with_bars(numbers: list[int]) -> list[Text]:
    largest = max([1, *numbers])
    width = max(len(f"{number:,}") for number in [0, *numbers])
    bars = ("█" * round(BAR_WIDTH * max(number, 0) / largest) for number in numbers)
    return [Text.assemble(f"{number:>{width},} ", (bar, "cyan")) for number, bar in zip(numbers, bars, strict=True)]


def _findings(costs: dict[str, Any]) -> list[str]:
    packages = costs["packages"]
    lines = [
        f"{each['name']} changes the start of the prompt between turns, so the provider cannot reuse its cache."
        for each in packages
        if each["breaks_cache"]
    ]
    if costs["prefix_changes"] and not lines:
        lines.append("The start of the prompt changes between turns, but pibox cannot tell which package does that.")
    expensive = (each for each in packages if each["prompt_tokens"] >= MANY_TOKENS or each["start_ms"] >= SLOW_START)
    if costs["transcripts"] and (idle := [each["name"] for each in expensive if each["tools"] and not each["calls"]]):
        lines.append(f"Expensive, and never called in that time: {', '.join(idle)}.")
    return lines


def described(cost: Cost) -> str:
    text = f"about {cost['prompt_tokens']:,} tokens in every request, and {cost['start_ms']:,} ms at each start"
    return f"{text}. It breaks the prompt cache" if cost["breaks_cache"] else text


def change(before: Cost, after: Cost) -> str:
    text = f"{before['prompt_tokens']:,} -> {after['prompt_tokens']:,} tokens, "
    text += f"{before['start_ms']:,} -> {after['start_ms']:,} ms to start"
    if before["breaks_cache"] == after["breaks_cache"]:
        return text
    return f"{text}, and it {'now' if after['breaks_cache'] else 'no longer'} breaks the prompt cache"
