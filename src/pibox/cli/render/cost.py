"""Renders what packages cost."""

from typing import Any

from rich.console import RenderableType
from rich.text import Text

from pibox.cli.render.console import Result, printable
from pibox.cli.render.tables import rendered, text_table
from pibox.commands.cost import DAYS

BAR_WIDTH = 10
MANY_TOKENS, SLOW_START = 500, 100  # from here on, a package whose tools are never called is pointed out

Cost = dict[str, Any]  # of one package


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
