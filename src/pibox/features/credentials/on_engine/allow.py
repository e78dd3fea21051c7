"""`allow` and `logs --network`: the hosts that a sealed box has asked for, and may reach."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rich.text import Text

from pibox.command.mutex import box_mutex, pins_mutex
from pibox.core import effects
from pibox.core.advice import advise
from pibox.core.effects import Effect
from pibox.core.errors import BadInput
from pibox.image.tools import ask
from pibox.project import file_changes, trust
from pibox.project.config.editing import Edit, ignoring_local_file, section, with_additions
from pibox.project.config.entries import parse_destination
from pibox.project.config.layer import merged
from pibox.project.config.project import Project
from pibox.project.config.values import parse_allowed
from pibox.project.trust import own_changes
from pibox.project.workspace import Workspace
from pibox.system.console import Result, labelled, printable
from pibox.system.tables import rendered, text_table
from pibox.targets.container import gateway, rules, running_gateway
from pibox.targets.container.lookup import boxes_of
from pibox.targets.container.running_gateway import LoggedRequest

OFFERED = 20
VERDICTS = {
    "allowed": ("allowed", "green"),
    "keyed": ("sent with the key", "green"),
    "failed": ("no answer", "yellow"),
    "refused": ("refused by the gateway", "yellow"),
    "denied": ("DENIED", "bold red"),
}


class Allowed(NamedTuple):
    entries: list[str]
    file: Path | None  # that was edited
    notes: list[str]


def offer(workspace: Workspace, agrees: Callable[[LoggedRequest], bool | None], *, local: bool) -> Allowed:
    """Asks about each host that was denied, starting with the last."""
    _require_sealed(trust.as_approved(workspace))
    denied = [*{tuple(row.allow): row for row in reversed(requests(workspace)) if row.allow}.values()]
    chosen = []
    effects.untouched("the seal", "No host was allowed.")
    for row in denied[:OFFERED]:
        if (answer := agrees(row)) is None:
            hint = f"To see which hosts were denied, run: {advise('logs', '--network')}"
            raise BadInput("usage", "allow needs a host, or a terminal on which it can ask.", hint)
        chosen += row.allow if answer else []
    if not chosen:
        return Allowed([], None, ["Nothing was changed." if denied else "The box has not been denied any host."])
    return allow(workspace, chosen, local=local)


def allow(workspace: Workspace, entries: list[str], *, local: bool) -> Allowed:
    entries = list(dict.fromkeys(entries))
    for entry in entries:
        try:
            parse_allowed(entry)
        except ValueError as error:
            raise BadInput("usage", f"{entry[:100]!r} {error}.") from None
    with box_mutex(workspace), pins_mutex(workspace):
        approved = trust.as_approved(workspace)
        _require_sealed(approved)
        boxes = [box for box in boxes_of(workspace) if box.running and box.label("seal")]
        # Before the edit, so that a group which cannot be expanded changes nothing.
        hosts = {
            box.name: [
                each
                for entry in entries
                for each in rules.expanded(entry, approved, partial(partial(ask, workspace.engine), box.image_id))
            ]
            for box in boxes
        }
        file = _edit(trust.as_written(workspace), entries, local)
        effects.report(Effect("the seal", f"seal.allow has {', '.join(entries)}."))
        waiting = [box.name for box in boxes if not gateway.allow_at_once(box, hosts[box.name])]
    notes = [f"The gateway of {name} is not running. That box gets the hosts with its next `up`." for name in waiting]
    if any(parse_destination(entry).is_on_loopback for entry in entries if not entry.startswith("@")):
        notes.append("In the box, localhost is the box itself. To reach a port of your machine, use box.host_ports.")
    if boxes and file and rules.mirror_variables(filter(None, map(rules.tool_of, entries)), workspace):
        notes.append(f"Only a new container is told to use your mirror. When the box is idle, run: {advise('up')}")
    if unapproved := trust.as_approved(workspace).unapproved:
        notes.append(f"Other changes are still not approved: {', '.join(unapproved)}. Review them with: pibox trust")
    return Allowed(entries, file, notes)


def _require_sealed(approved: Project) -> None:
    if not approved.config.seal:
        hint = "To restrict its network, add [seal] to pibox.toml, and run: pibox trust"
        raise BadInput("usage", "This box is not sealed, so it can already reach every host.", hint)
    if approved.config.seal.open:
        raise BadInput("usage", "This box has open = true under [seal], so it can already reach every host.")


def _edit(before: Project, entries: list[str], local: bool) -> Path | None:
    """Returns the file that was changed, unless the config had the entries already."""
    workspace = before.workspace
    if not before.config.seal:
        raise BadInput("not-approved", "[seal] has been removed from the config.", "Review that with: pibox trust")
    edit, after, changes = Edit(before, "local" if local else _layer_for(before)), before, []
    if missing := [entry for entry in entries if entry not in before.config.seal.allow]:
        order = list(workspace.layer_files)
        earlier = merged(map(before.content_of, order[: order.index(edit.layer)]))
        text = with_additions(edit.text, section(("seal",), {"allow": missing}), earlier=earlier)
        text = text if edit.text else text.lstrip()
        after, changes = edit.applied(before, text), edit.changes(text)
        changes += ignoring_local_file(workspace.root) if edit.layer == "local" else []
    assert after.config.seal
    approvals = own_changes.with_allowed(workspace, after.config.seal.allow, entries)
    file_changes.commit(workspace, [*changes, *approvals])
    return edit.file if changes else None


def _layer_for(project: Project) -> str:
    """pibox.toml gets the host, unless the seal or its list is the user's own."""
    is_teams = "seal" in project.content_of("project") and "allow" not in project.content_of("local").get("seal", {})
    return "project" if is_teams else "local"


def requests(workspace: Workspace) -> list[running_gateway.LoggedRequest]:
    """Returns what the box has asked its gateway for."""
    if not (project := trust.as_approved(workspace)).config.seal:
        raise BadInput("usage", "Only a sealed box has a log of its network requests.", "Add [seal] to pibox.toml.")
    return running_gateway.logged_requests(workspace, rules.named_hosts(project))


def network_result(rows: list[LoggedRequest]) -> Result:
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


def why_denied(row: LoggedRequest) -> str:
    is_itself = row.allow[0].lstrip("[").startswith(row.host)
    return "" if is_itself else ", which is allowed but resolves to a private address"


def allow_question(row: LoggedRequest) -> str:
    tried = f"{row.host}:{row.port}{why_denied(row)}"
    return (
        f"The box was denied {tried}, last at {datetime.fromtimestamp(row.last):%F %T}. Allow {', '.join(row.allow)}?"
    )


def allow_result(done: Allowed) -> Result:
    rows = [("allowed", entry) for entry in done.entries]
    rows += [("written", str(done.file))] if done.file else []
    rows += [("note", note) for note in done.notes]
    return Result(labelled(rows), {"allowed": done.entries, "notes": done.notes})
