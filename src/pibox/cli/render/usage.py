"""Renders `pibox usage`."""

from collections import Counter
from typing import Any

from rich.text import Text

from pibox.cli.render.console import Result
from pibox.cli.render.tables import rendered, text_table
from pibox.commands.usage.tally import Tally, Tool
from pibox.core.errors import StepFailed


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


def _verdict(tool: Tool) -> Text:
    if tool.offered:
        return Text("" if tool.calls else "offered, never called", "yellow")
    return Text("unknown", "magenta") if tool.offered is None else Text("never offered", "bold red")


def _totals(fields: dict[str, Any], tools: list[Tool]) -> list[str]:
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
