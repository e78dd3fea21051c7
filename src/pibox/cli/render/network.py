"""Renders `pibox logs --network`."""

import json
from datetime import datetime

from rich.text import Text

from pibox.cli.render.console import Result, printable
from pibox.cli.render.tables import rendered, text_table
from pibox.core.advice import advise
from pibox.targets.container.network.journal import Row

VERDICTS = {
    "allowed": ("allowed", "green"),
    "keyed": ("sent with the key", "green"),
    "failed": ("no answer", "yellow"),
    "denied": ("DENIED", "bold red"),
}


def network_result(rows: list[Row], allow: list[str]) -> Result:
    cells = (
        (Text(*VERDICTS[row.verdict]), row.host, row.port, row.requests, f"{datetime.fromtimestamp(row.last):%F %T}")
        for row in rows
    )
    lines = [
        rendered(text_table(("", "Host", "Port", "Requests", "Last"), cells))
        if rows
        else "The box has made no requests yet."
    ]
    if denied := {tuple(row.allow): row for row in rows if row.allow}.values():
        lines += [
            "",
            f"To allow a host, copy its line into [seal], and run `{advise('up')}`. Check each name first: the "
            "agent chose it.",
        ]
    for row in denied:
        why = "" if row.allow[0].startswith(row.host) else ", which is allowed but resolves to a private address"
        lines.append(printable(f"allow = {json.dumps([*allow, *row.allow])}  # {row.host}:{row.port}{why}"))
    return Result("\n".join(lines), {"requests": [row._asdict() for row in rows]})
