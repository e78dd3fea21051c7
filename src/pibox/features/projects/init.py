"""`pibox init`."""

import os
import shlex
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from pathlib import Path

from pibox.core import resources
from pibox.core.errors import BadInput
from pibox.features.packages.output import edit_result
from pibox.features.projects.detection import config_text, detect
from pibox.features.projects.detection.findings import HIDE, Detected, one_line
from pibox.features.projects.existing_pi import Existing
from pibox.project import file_changes, trust
from pibox.project.config import catalog
from pibox.project.config.editing import Edit, ignoring_local_file, inline, with_additions, without
from pibox.project.config.lines import dotted
from pibox.project.trust import own_changes
from pibox.project.trust.approvals import keys_in
from pibox.project.trust.own_changes import Edited
from pibox.project.workspace import Workspace
from pibox.system.console import Result, labelled


@dataclass
class Initialized(Edited):
    detected: Detected = field(default_factory=Detected)
    needs_approval: list[str] = field(default_factory=list)  # the keys that the project's own files led to


def init(
    workspace: Workspace, layer: str, presets: list[str], source: str | None, *, empty: bool = False
) -> Initialized:
    file = workspace.layer_files[layer]
    if os.path.lexists(file):
        raise BadInput(
            "config-exists", f"{file} already exists.", "To add a package, run: pibox add NAME", unchanged=True
        )
    if unknown := [name for name in presets if name not in catalog.presets()]:
        raise BadInput("usage", f"There is no preset {unknown[0]}.", f"Choose from: {', '.join(catalog.presets())}")
    before, text = trust.as_written(workspace), (resources.TEMPLATES / "pibox.toml").read_text("utf-8")
    edit, existing = Edit(before, layer), Existing(source, workspace, layer) if source else None
    detected = detect(before) if layer == "project" and not empty else Detected()
    extended = partial(with_additions, earlier=before.content_of("personal"))
    additions = [existing.text] if existing else []
    copied = edit.applied(before, reduce(extended, additions, text))
    have = {catalog.entry_for(each.origin) for each in copied.config.packages.values()}
    entries = [entry for name in presets for entry in catalog.with_included(catalog.presets()[name])]
    additions += [entry.text for entry in entries if entry not in have]
    # Only what the user asked for is approved. Anyone may have written the project's files.
    asked_for = edit.applied(before, reduce(extended, additions, text))
    text = reduce(extended, additions, text + config_text(detected))
    after = edit.applied(before, text)
    # Hiding a file only takes something away, so it is approved, with all that would be free without it.
    hidden = [each.value for each in detected.settings if each.path == HIDE]
    not_hiding = edit.applied(before, without(text, [HIDE])) if hidden else after
    written = [file, *(existing.save_copies() if existing else ())]  # the approvals below may read the copies
    done = Initialized(
        written, detected=detected, needs_approval=keys_in(own_changes.of_edit(asked_for, not_hiding).differences)
    )
    done.notes = [*detected.notes, *(existing.notes if existing else ()), *(e.advice for e in entries if e.advice)]
    if hidden:
        done.notes.append(
            "These files are hidden from the box, because git ignores them and they hold a key: "
            f"{', '.join(map(one_line, hidden))}. To change that, edit box.hide in pibox.toml."
        )
    own = after.content_of(layer)
    done.packages = {name: package.get("expect", {}) for name, package in own.get("packages", {}).items()}
    changes = ignoring_local_file(workspace.root) if layer == "project" else []
    done.files += [Path(change.path) for change in changes]
    # The agent may have written a settings.json that is in the workspace.
    is_agents = existing and workspace.agent_can_change(existing.file)
    if layer == "project" and not is_agents:
        move = own_changes.of_edit(before, asked_for)
        moves = [move, own_changes.of_edit(not_hiding, after)]
        done.approved, changes = move.differences, [*changes, *own_changes.approval_changes(workspace, *moves)]
    file_changes.commit(workspace, [*edit.changes(text), *changes])
    return done


def init_result(done: Initialized, *, personal: bool) -> Result:
    detected = done.detected
    is_bare = not done.packages and not detected.settings
    following = "pibox add NAME, or pibox setup for pi with no packages" if is_bare else "pibox setup"
    if personal:
        following += ", in any project"
    if done.needs_approval:
        following += f", which asks you to approve {', '.join(done.needs_approval)}"
    trying = labelled([("then", f"to see that the tests run there: {each}") for each in commands_to_test(detected)])
    edited = edit_result(done, "package", following)
    fields = {
        "detected": [{"key": dotted(path), "value": value, "file": file} for path, value, file in detected.settings],
        "unused": [each._asdict() for each in detected.unused],
        "needs_approval": done.needs_approval,
        "tests": detected.tests,
    }
    return Result(_by_file(detected), fields).then(edited._replace(text=f"{edited.text}\n{trying}".rstrip()))


def commands_to_test(detected: Detected) -> list[str]:
    commands = (shlex.join(["sh", "-c", each]) if "&&" in each or "$" in each else each for each in detected.tests)
    return [f"pibox exec -- {each}" for each in commands]


def settings_by_file(detected: Detected) -> str:
    return _by_file(replace(detected, unused=[]))


def _by_file(detected: Detected) -> str:
    rows: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for each in detected.settings:
        key, value = dotted(each.path), inline(each.value)
        rows[each.file].append(("  add", f"{value} to {key}") if each.is_item else ("  set", f"{key} = {value}"))
    for unused in detected.unused:
        rows[unused.file].append(("  unused", unused.text))
    return "\n".join(f"{file}\n{labelled(lines)}" for file, lines in rows.items())
