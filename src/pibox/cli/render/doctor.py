"""Renders doctor's findings."""

from collections import Counter

from rich.text import Text

from pibox.cli.render.console import Result, printable
from pibox.cli.render.tables import rendered
from pibox.cli.render.verify import COLOURS
from pibox.core.errors import StepFailed
from pibox.targets.diagnosis import Row


def doctor_result(rows: list[Row]) -> Result:
    width, lines = max(len(row.id) for row in rows), []
    indent = "\n" + " " * (width + 8)
    for row in rows:
        words = printable("\n".join(filter(None, [row.message, row.remedy]))).replace("\n", indent)
        lines.append(
            Text.assemble((row.status.upper(), COLOURS[row.status]), f"  {printable(row.id):<{width}}  {words}")
        )
    counts = Counter(row.status for row in rows)
    summary = ", ".join(f"{counts[status]} {status}" for status in COLOURS if counts[status])
    failed = dict.fromkeys(row.id for row in rows if row.status == "fail")
    error = (
        StepFailed("doctor-failed", f"Failed: {', '.join(failed)}.", "Each failed row above says what to do.")
        if failed
        else None
    )
    checks = [row._asdict() for row in rows]
    return Result(rendered(*lines), {"checks": checks}, error, summary=f"{summary}." if len(counts) == 1 else "")
