"""Writes the settings as TOML, each with the file that it came from."""

from typing import Any

from pibox.commands.authoring.detection.findings import Detected, Setting
from pibox.project.config.editing import inline
from pibox.project.config.lines import dotted
from pibox_entry.plan_settings import leaves

SHORT_VALUE = 60  # characters


def config_text(detected: Detected) -> str:
    lines = []
    for table, content in detected.content.items():
        lines += ["", f"[{table}]"]
        for path, value in sorted(leaves(content), key=lambda leaf: len(leaf[0])):
            lines += _assignment(
                dotted(path), value, [each for each in detected.settings if each.path == (table, *path)]
            )
    return "".join(f"{line}\n" for line in lines)


def _assignment(key: str, value: Any, settings: list[Setting]) -> list[str]:
    is_short = len({each.file for each in settings}) == 1 and len(inline(value)) <= SHORT_VALUE
    if is_short or not isinstance(value, list):
        return [f"{key} = {inline(value)}  # from {settings[0].file}"]
    files = {each.value: each.file for each in settings}
    items = (f"    {inline(item)},  # from {files.get(item, 'your personal config')}" for item in value)
    return [f"{key} = [", *items, "]"]
