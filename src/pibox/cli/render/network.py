"""Renders `logs --network`, `allow` and `login`."""

from datetime import datetime

from rich.text import Text

from pibox.cli.render.console import Result, printable
from pibox.cli.render.status import labelled
from pibox.cli.render.tables import rendered, text_table
from pibox.commands.allow import Allowed
from pibox.core.advice import advise
from pibox.project.config import providers
from pibox.targets.container.network.request_log import Row

VERDICTS = {
    "allowed": ("allowed", "green"),
    "keyed": ("sent with the key", "green"),
    "failed": ("no answer", "yellow"),
    "refused": ("refused by the gateway", "yellow"),
    "denied": ("DENIED", "bold red"),
}


def network_result(rows: list[Row]) -> Result:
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
        lines += ["", "To allow a host, run its command. Check each name first: the agent chose it."]
    for row in denied:
        lines.append(printable(f"{advise('allow', ','.join(row.allow))}  # {row.host}:{row.port}{why_denied(row)}"))
    return Result("\n".join(lines), {"requests": [row._asdict() for row in rows]})


def why_denied(row: Row) -> str:
    is_itself = row.allow[0].lstrip("[").startswith(row.host)
    return "" if is_itself else ", which is allowed but resolves to a private address"


def allow_question(row: Row) -> str:
    tried = f"{row.host}:{row.port}{why_denied(row)}"
    return (
        f"The box was denied {tried}, last at {datetime.fromtimestamp(row.last):%F %T}. Allow {', '.join(row.allow)}?"
    )


def allow_result(done: Allowed) -> Result:
    rows = [("allowed", entry) for entry in done.entries]
    rows += [("written", str(done.file))] if done.file else []
    rows += [("note", note) for note in done.notes]
    return Result(labelled(rows), {"allowed": done.entries, "notes": done.notes})


def logins_result(logins: dict[str, str], said: str = "") -> Result:
    rows = [(provider, providers.LOGINS.get(provider, kind)) for provider, kind in logins.items()]
    none = f"You have no logins. To add one, run `pibox login` with {' or '.join(providers.LOGINS)}."
    text = said or (rendered(text_table(("Provider", "Login"), rows)) if rows else none)
    return Result(text, {"logins": [{"provider": provider, "kind": kind} for provider, kind in logins.items()]})


def logged_in_result(logins: dict[str, str], provider: str, *, is_used: bool) -> Result:
    using = f"To use the login in a project, add this to its pibox.toml:\n\n[seal.providers.{provider}]\nlogin = true"
    using += "\n\nThat also seals the box. To keep its network, set open = true under [seal]."
    return logins_result(logins, f"You are logged in to {provider}. {'This project uses it.' if is_used else using}")
