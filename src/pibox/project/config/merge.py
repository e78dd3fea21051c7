"""Merges the config files."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pibox.project.config.mounts import VOLUME_NAME

Content = dict[str, Any]
EARLIER = "..."  # in an array, the items that the earlier layers gave
# Keys that name a path on this machine. A * is any name, or any item of an array.
PATH_KEYS = (
    "packages.*.source",
    "files.*",
    "image.ca_certificates.*",
    "box.mounts.*",
    "box.env_file",
    "ssh.dir",
    "ssh.include.*",
    "hosts.*.ssh_config",
)


def merged(contents: Iterable[Content], above: tuple[str, ...] = ()) -> Content:
    """Tables merge by key. Any other value replaces the one before, but an array can ask for that with "..."."""
    result: Content = {}
    for content in contents:
        for key, value in content.items():
            old, path = result.get(key), (*above, key)
            if isinstance(value, dict):
                result[key] = merged([old if isinstance(old, dict) else {}, value], path)
            elif not isinstance(value, list):
                result[key] = value
            elif not value or any(item != EARLIER for item in value):  # ["..."] is the same as no key
                result[key] = spliced(old if isinstance(old, list) else [], value, path)
    return result


def spliced(earlier: list[Any], own: list[Any], path: Sequence[object]) -> list[Any]:
    """Returns the array at `path`, from the earlier layers' items and this layer's own."""
    if EARLIER not in own:
        return own + [item for item in earlier if item not in own] if tuple(path) == ("box", "hide") else own
    # A setting can be a command line, in which a word may repeat. Elsewhere an item that both have counts once.
    dropped = [EARLIER] if path[0] == "settings" else [EARLIER, *earlier]
    place = own.index(EARLIER)
    before, after = ([item for item in part if item not in dropped] for part in (own[:place], own[place:]))
    return [*before, *earlier, *after]


def anchored(content: Content, folder: Path) -> Content:
    """Makes the paths in a config absolute, starting from `folder`."""
    for key in PATH_KEYS:
        content = _anchored(content, key.split("."), key, folder)
    return content


def _anchored(node: Any, steps: list[str], key: str, folder: Path) -> Any:
    if not steps:
        return _absolute(node, key, folder) if isinstance(node, str) and node.strip() else node
    if isinstance(node, list) and steps[0] == "*":
        return [item if item == EARLIER else _anchored(item, steps[1:], key, folder) for item in node]
    if isinstance(node, dict):
        return {k: _anchored(v, steps[1:], key, folder) if steps[0] in ("*", k) else v for k, v in node.items()}
    return node


def _absolute(text: str, key: str, folder: Path) -> str:
    path, *rest = text.partition(":") if key == "box.mounts.*" else (text,)
    is_no_path = key == "packages.*.source" and not re.match(r"\.\.?(/|$)", text)
    if is_no_path or path.startswith(("/", "~")) or (rest and re.fullmatch(VOLUME_NAME, path)):
        return text
    return os.path.normpath(folder / path) + "".join(rest)
