"""Merges the config files."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pibox.project.config.mounts import VOLUME_NAME

Content = dict[str, Any]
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


def merged(contents: Iterable[Content], above: str = "") -> Content:
    """Tables merge by key. Any other value replaces the one before, and so does any array but box.hide."""
    result: Content = {}
    for content in contents:
        for key, value in content.items():
            kinds = {type(value), type(result.get(key))}
            if kinds == {dict}:
                result[key] = merged([result[key], value], f"{above}{key}.")
            elif kinds == {list} and above + key == "box.hide":
                result[key] = value + [path for path in result[key] if path not in value]
            else:
                result[key] = value
    return result


def anchored(content: Content, folder: Path) -> Content:
    """Makes the paths in a config absolute, starting from `folder`."""
    for key in PATH_KEYS:
        content = _anchored(content, key.split("."), key, folder)
    return content


def _anchored(node: Any, steps: list[str], key: str, folder: Path) -> Any:
    if not steps:
        return _absolute(node, key, folder) if isinstance(node, str) and node.strip() else node
    if isinstance(node, list) and steps[0] == "*":
        return [_anchored(item, steps[1:], key, folder) for item in node]
    if isinstance(node, dict):
        return {k: _anchored(v, steps[1:], key, folder) if steps[0] in ("*", k) else v for k, v in node.items()}
    return node


def _absolute(text: str, key: str, folder: Path) -> str:
    path, *rest = text.partition(":") if key == "box.mounts.*" else (text,)
    is_no_path = key == "packages.*.source" and not re.match(r"\.\.?(/|$)", text)
    if is_no_path or path.startswith(("/", "~")) or (rest and re.fullmatch(VOLUME_NAME, path)):
        return text
    return os.path.normpath(folder / path) + "".join(rest)
