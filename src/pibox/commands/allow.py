"""`allow`: adds hosts to the seal, approves only that, and tells the gateways that are running."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pibox.commands import logs
from pibox.commands.mutex import box_mutex, pins_mutex
from pibox.core import effects
from pibox.core.advice import advise
from pibox.core.effects import Effect
from pibox.core.errors import BadInput
from pibox.image.asking import ask
from pibox.project import file_changes, trust
from pibox.project.config.destinations import parse_destination
from pibox.project.config.edit import Edit, ignoring_local_file
from pibox.project.config.editing import section, with_additions
from pibox.project.config.merge import merged
from pibox.project.config.project import Project
from pibox.project.config.values import parse_allowed
from pibox.project.trust import following
from pibox.project.workspace import Workspace
from pibox.targets.container.lookup import boxes_of
from pibox.targets.container.network import registries, rules, sealing
from pibox.targets.container.network.request_log import Row

OFFERED = 20


class Allowed(NamedTuple):
    entries: list[str]
    file: Path | None  # that was edited
    notes: list[str]


def offer(workspace: Workspace, agrees: Callable[[Row], bool | None], *, local: bool) -> Allowed:
    """Asks about each host that was denied, starting with the last."""
    _require_sealed(trust.as_approved(workspace))
    denied = [*{tuple(row.allow): row for row in reversed(logs.requests(workspace)) if row.allow}.values()]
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
        waiting = [box.name for box in boxes if not sealing.allow_at_once(box, hosts[box.name])]
    notes = [f"The gateway of {name} is not running. That box gets the hosts with its next `up`." for name in waiting]
    if any(parse_destination(entry).is_on_loopback for entry in entries if not entry.startswith("@")):
        notes.append("In the box, localhost is the box itself. To reach a port of your machine, use box.host_ports.")
    if boxes and file and registries.mirror_variables(filter(None, map(registries.tool_of, entries)), workspace):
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
    approvals = following.with_allowed(workspace, after.config.seal.allow, entries)
    file_changes.commit(workspace, [*changes, *approvals])
    return edit.file if changes else None


def _layer_for(project: Project) -> str:
    """pibox.toml gets the host, unless the seal or its list is the user's own."""
    is_teams = "seal" in project.content_of("project") and "allow" not in project.content_of("local").get("seal", {})
    return "project" if is_teams else "local"
