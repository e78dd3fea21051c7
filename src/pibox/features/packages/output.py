"""Shows the catalog, edits to the config, and changes to the lock."""

from pathlib import Path
from typing import Any

from pibox.core.advice import advise
from pibox.features.verify import cost
from pibox.project.config import catalog
from pibox.project.lock.file import SERVICE, Pin, ToolPin
from pibox.project.lock.tools import all_pins
from pibox.project.pinning import BASE, Pinning
from pibox.project.trust.own_changes import Edited
from pibox.project.workspace import LOCAL_NAME
from pibox.system.console import Result, labelled, printable
from pibox.system.tables import rendered, text_table


def catalog_result() -> Result:
    every = {"entries": catalog.entries().values(), "presets": catalog.presets().values()}
    rows = ((entry.name, entry.about, ", ".join(entry.keeps) or "-") for entry in every["entries"])
    presets = ((each.name, each.about, ", ".join(each.includes)) for each in every["presets"])
    tables = (
        text_table(("Name", "Description", "Data outside ~/.pi"), rows),
        text_table(("Preset", "Description", "Packages"), presets),
    )
    fields = {kind: list(map(_described, entries)) for kind, entries in every.items()}
    return Result(rendered(tables[0], "", tables[1], "", "To add one, run: pibox add NAME"), fields)


def _described(entry: catalog.CatalogEntry) -> dict[str, Any]:
    shown = ("name", "about", "tested", "includes", "keeps", "advice", "settings_key")
    return {**{key: getattr(entry, key) for key in shown}, "config": entry.content}


def edit_result(done: Edited, verb: str, following: str) -> Result:
    rows = [(verb if done.files else "kept", name + expecting(expect)) for name, expect in done.packages.items()]
    rows += [("cost", f"{each['name']}: {cost.described(each)}") for each in done.costs]
    written = (f"{file}, which now lists {LOCAL_NAME}" if file.name == ".gitignore" else file for file in done.files)
    rows += [("wrote", str(each)) for each in written] or [("note", "The config had all of this already.")]
    rows += [*(("approved", str(line)) for line in done.approved), *(("note", note) for note in done.notes)]
    fields = edit_fields(done) | {"costs": list(done.costs)}
    return Result(labelled([*rows, ("next", following)]), fields)


def expecting(expect: dict[str, list[str]]) -> str:
    parts = [
        f"{len(names)} {kind}" if names[1:] else f"the {kind.removesuffix('s')} {names[0]}"
        for kind, names in expect.items()
        if names
    ]
    return f", expecting {', '.join(parts)}" if parts else ""


def edit_fields(done: Edited) -> dict[str, Any]:
    return {
        "files": list(map(str, done.files)),
        "packages": [{"name": name, "expect": expect} for name, expect in done.packages.items()],
        "approved": list(map(str, done.approved)),
        "notes": done.notes,
    }


def pin_changes(pinning: Pinning) -> dict[str, str]:
    """Returns a line for each pin that has changed."""
    old, new = all_pins(pinning.pair.pins, pinning.pair.tools), all_pins(pinning.new.pins, pinning.new.tools)
    lines = {name: _change(name, old.get(name), new.get(name)) for name in old | new if old.get(name) != new.get(name)}
    if pinning.new.base and pinning.new.base != (pinning.old and pinning.old.base):
        lines[BASE] = f"~ {pinning.new.base.image} at {pinning.new.base.digest[:19]}"
    for name, pin in pinning.new.services.items():
        if pin != pinning.pair.services.get(name):
            lines[SERVICE + name] = f"~ {pin.image} {pin.label}"
    return lines


def lock_result(pinning: Pinning, written: list[Path]) -> Result:
    workspace, lines, new = pinning.project.workspace, list(pin_changes(pinning).values()), pinning.new.pins
    file, changed = workspace.lock_file if pinning.pair.has_shared else workspace.own_lock_file, bool(written)
    for name, before in pinning.pair.provided.items():
        if before.lost and name in pinning.new.provided and not pinning.new.provided[name].lost:
            lines.append(f"Accepted that {name} no longer provides {', '.join(before.lost)}.")
    lines += [f"Wrote {each}." for each in written] or [
        f"{file} is up to date. To pin newer versions, run: {advise('lock', '--update')}"
    ]
    pins = [{"name": name, "version": pin.version, "commit": pin.commit} for name, pin in new.items()]
    tools = [
        {"name": name, "platform": platform, "version": build.version}
        for name, pin in pinning.new.tools.items()
        for platform, build in pin.platforms.items()
    ]
    return Result(printable("\n".join(lines)), {"lock": str(file), "changed": changed, "pins": pins, "tools": tools})


def _change(name: str, old: Pin | ToolPin | None, new: Pin | ToolPin | None) -> str:
    if isinstance(old, ToolPin) and isinstance(new, ToolPin) and (added := set(new.platforms) - set(old.platforms)):
        return f"~ {name} {new.label}, now also for {', '.join(sorted(added))}"
    if old and new:
        return (
            f"~ {name} {old.label} -> {new.label}"
            if old.label != new.label
            else f"~ {name} {new.label}, with other files or dependencies"
        )
    return f"+ {name} {new.label}" if new else f"- {name}"
