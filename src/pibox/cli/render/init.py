"""Renders what `init` wrote, and what it found in the project."""

from collections import defaultdict

from pibox.cli.render.config import edit_result
from pibox.cli.render.console import Result
from pibox.cli.render.status import labelled
from pibox.commands.authoring.detection.findings import Detected
from pibox.commands.authoring.initializing import Initialized
from pibox.project.config.editing import inline
from pibox.project.config.lines import dotted


def init_result(done: Initialized, *, personal: bool) -> Result:
    detected = done.detected
    is_bare = not done.packages and not detected.settings
    following = "pibox add NAME, or pibox setup for pi with no packages" if is_bare else "pibox setup"
    if personal:
        following += ", in any project"
    if done.needs_approval:
        following += f", which asks you to approve {', '.join(done.needs_approval)}"
    edited = edit_result(done, "package", following)
    fields = {
        "detected": [{"key": dotted(path), "value": value, "file": file} for path, value, file in detected.settings],
        "unused": [each._asdict() for each in detected.unused],
        "needs_approval": done.needs_approval,
    }
    return Result(_by_file(detected), fields).then(edited)


def _by_file(detected: Detected) -> str:
    rows: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for each in detected.settings:
        key, value = dotted(each.path), inline(each.value)
        rows[each.file].append(("  add", f"{value} to {key}") if each.is_item else ("  set", f"{key} = {value}"))
    for file, part, reason in detected.unused:
        rows[file].append(("  unused", f"{part}. {reason}" if part else reason))
    return "\n".join(f"{file}\n{labelled(lines)}" for file, lines in rows.items())
