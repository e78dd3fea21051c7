"""The results of several hosts, as one table. It is apart from `hosts`, because rich is slow to import."""

from typing import Any

from rich.text import Text

from pibox.core.errors import BadInput, PiboxError, StepFailed, Unreachable
from pibox.system.console import Result, as_json, printable
from pibox.system.tables import plain_table, rendered

VERDICTS = {2: "REFUSED", 3: "NO ANSWER"}


def fleet_result(results: dict[str, Result]) -> Result:
    table = plain_table("Host", "Result", "")
    details = []
    for name, result in results.items():
        error = result.error
        verdict = Text("ok", "green") if not error else Text(VERDICTS.get(error.status, "FAILED"), "bold red")
        summary = " ".join(filter(None, [result.summary, error.message.partition("\n")[0] if error else ""]))
        table.add_row(Text(name), verdict, Text(printable(summary)))
        output = [result.text if error or not result.summary else "", *([error.message, error.hint] if error else [])]
        if text := "\n".join(filter(None, output)):
            details.append(f"== {name}\n{text if not error else printable(text)}")
    hosts: list[dict[str, Any]] = [{"name": name, **as_json(result)} for name, result in results.items()]
    return Result("\n\n".join([*details, rendered(table)]), {"hosts": hosts}, _worst(results))


def _worst(results: dict[str, Result]) -> PiboxError | None:
    errors = {name: result.error for name, result in results.items() if result.error}
    statuses = {error.status for error in errors.values()}
    kind = next((kind for kind in (BadInput, StepFailed, Unreachable) if kind.status in statuses), StepFailed)
    return kind("hosts", f"{len(errors)} of {len(results)} hosts failed: {', '.join(errors)}.") if errors else None
