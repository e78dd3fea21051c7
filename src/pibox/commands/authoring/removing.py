"""`pibox remove`. It needs no engine and no network."""

import difflib

from pibox.commands.mutex import pins_mutex
from pibox.core import drafts
from pibox.core.errors import BadInput
from pibox.project import file_changes, trust
from pibox.project.config import catalog
from pibox.project.config.edit import Edit, Edited
from pibox.project.config.editing import without
from pibox.project.config.layer import Layer
from pibox.project.config.merge import merged
from pibox.project.config.project import Project
from pibox.project.lock.pair import LockPair
from pibox.project.lock.pinning import LockOptions, pin_with
from pibox.project.lock.update import outdated
from pibox.project.trust import following
from pibox.project.workspace import Workspace
from pibox_entry.plan_settings import KeyPath, leaves, value_at


def remove(workspace: Workspace, name: str, only: str | None) -> Edited:
    with pins_mutex(workspace):
        drafts.delete_abandoned()
        before = after = trust.as_written(workspace)
        chosen, edits = _layers(before, name, only), {}
        entry = catalog.entry_for(before.config.packages[name].origin) or catalog.entries().get(name)
        for layer in reversed(chosen):  # the later one may only add to the earlier one's table
            edit = Edit(before, layer.name)
            edits[edit] = without(edit.text, [("packages", name), *_untouched_defaults(entry, layer)])
            after = edit.applied(after, edits[edit])
        changes = [change for edit, text in edits.items() for change in edit.changes(text)]
        move, readable = following.of_edit(before, after), trust.approved_part_of(after)
        done, pair = Edited([edit.file for edit in edits], {name: {}}, move.differences), LockPair(readable)
        is_all_read = readable.config.packages == after.config.packages
        if pair.lock and is_all_read and set(outdated(readable, pair.lock)) <= {name} - set(after.config.packages):
            done.files += pin_with(lambda _: {}, readable, pair, pair.base, LockOptions()).save(changes, move)
        else:
            file_changes.commit(workspace, [*changes, *following.approval_changes(workspace, move)])
    if name in after.config.packages:
        done.notes.append(
            f"{name} stays installed, because another config file has it too. `pibox config` shows which."
        )
    elif (key := (entry and entry.settings_key) or name) in after.config.settings:
        done.notes.append(f"Your own [settings.{key}] is kept.")
    return done


def _layers(project: Project, name: str, only: str | None) -> list[Layer]:
    having = [layer for layer in project.layers if name in layer.content.get("packages", {})]
    if chosen := [layer for layer in having if layer.name == only or (not only and layer.name != "personal")]:
        return chosen
    if having:
        flag = "" if having[0].name == "project" else f" --{having[0].name}"
        message = f"{name} is in {having[0].file}" + (", which every project reads." if flag == " --personal" else ".")
        raise BadInput("usage", message, f"To remove it there, run: pibox remove {name}{flag}")
    known = list(project.config.packages)
    near = difflib.get_close_matches(name, known, n=1)
    hint = f"Did you mean {near[0]}?" if near else f"The packages are: {', '.join(known) or 'none'}"
    raise BadInput("usage", f"There is no package {name}.", hint)


def _untouched_defaults(entry: catalog.Entry | None, layer: Layer) -> list[KeyPath]:
    """Returns the settings that the catalog wrote for this package, and that the user has not changed."""
    if not entry:
        return []
    defaults = list(leaves({"settings": entry.content.get("settings", {})}))
    for preset in catalog.presets().values():
        defaults += [leaf for leaf in leaves(preset.content) if leaf[0][:2] == ("settings", entry.settings_key)]
    own = merged([layer.content])  # without any "..."
    return list(dict.fromkeys(path for path, value in defaults if value != {} and value_at(own, path) == value))
