"""Renders the results of `lock` and `build`."""

from pathlib import Path

from pibox.cli.render.console import Result, printable
from pibox.core.advice import advise
from pibox.project.lock.file import Pin, ToolPin
from pibox.project.lock.pinning import BASE, Pinning
from pibox.project.lock.tools import all_pins
from pibox.targets.protocol import Build


def image_result(image: Build) -> Result:
    text = f"Built {image.tag}." if image.verify_report else f"{image.tag} is up to date."
    return Result(text, {"image": {"id": image.id, "tag": image.tag}, "built": image.verify_report is not None})


def pin_changes(pinning: Pinning) -> dict[str, str]:
    """Returns a line for each pin that has changed."""
    old, new = all_pins(pinning.pair.pins, pinning.pair.tools), all_pins(pinning.new.pins, pinning.new.tools)
    lines = {name: _change(name, old.get(name), new.get(name)) for name in old | new if old.get(name) != new.get(name)}
    if pinning.new.base and pinning.new.base != (pinning.old and pinning.old.base):
        lines[BASE] = f"~ {pinning.new.base.image} at {pinning.new.base.digest[:19]}"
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
