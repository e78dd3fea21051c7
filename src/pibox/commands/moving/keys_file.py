"""Takes the literal keys out of models.json and mcp.json. They go into a file for box.env_file, and into no image."""

import json
import re
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from pibox.core.paths import data_folder
from pibox.project.config.secrets import VALUE, holds_key, looks_secret
from pibox.project.file_changes import FileChange
from pibox_entry import exact_json, models
from pibox_entry.protocol import EntryError

WITH_VARIABLES = ("models.json", "mcp.json")  # in these files pi expands ${NAME}, but only in some places
EXPANDED_KEYS, EXPANDED_TABLES = ("apiKey", "clientSecret"), ("headers", "env")
DUMMIES = ("none", "dummy", "empty", "ollama", "lm-studio", "lmstudio", "local", "not-needed")
REFERENCE = re.compile(r"^!|(?<!\$)\$\{?[A-Za-z_]|^[A-Z][A-Z0-9]*(_[A-Z0-9]+)+$")  # the last is an older pi's form
OPAQUE = re.compile(r"(?=[A-Za-z0-9]*\d)[A-Za-z0-9]{20,}")
STRING = r'"(?:[^"\\]|\\.)*"'
HEADER = "# Keys from your old pi. box.env_file gives them to each command, and they are stored in no image.\n"


class KeysFile:
    def __init__(self) -> None:
        self.path = data_folder() / "keys.env"
        self._was = self.path.read_bytes() if self.path.is_file() else None
        self._there = dotenv_values(self.path, interpolate=False) if self._was else {}
        self.needed: dict[str, str] = {}  # the variables that the copies refer to

    def without_keys(self, file: Path, content: bytes) -> bytes:
        """Returns a JSON file with variables in place of its keys. Raises ValueError if a secret would remain."""
        try:
            text = content.decode("utf-8-sig")
            parsed = models.parse(text, file.name)
        except (EntryError, UnicodeDecodeError):
            raise ValueError("is not a JSON object, so pibox cannot tell whether it holds a key") from None
        taken: dict[str, str] = {}
        cleaned = self._cleaned(parsed, (file.name,), taken)
        self.needed |= taken
        comments = " ".join(re.findall(r"//.*", re.sub(STRING, lambda found: found[0].replace("//", ""), text)))
        has_doubtful_comment = re.search(r"(?i)key|token|secret|passw|auth", comments) or OPAQUE.search(comments)
        return exact_json.encode(cleaned) if taken or has_doubtful_comment else content

    def _cleaned(self, node: Any, path: tuple[str, ...], taken: dict[str, str]) -> Any:
        if isinstance(node, dict):
            return {key: self._cleaned(value, (*path, key), taken) for key, value in node.items()}
        if isinstance(node, list):
            return [self._cleaned(item, (*path, "item"), taken) for item in node]
        if not isinstance(node, str):
            return node
        is_expanded = path[0] in WITH_VARIABLES and (path[-1] in EXPANDED_KEYS or path[-2] in EXPANDED_TABLES)
        has_key = holds_key(node.encode(errors="replace"))
        if is_expanded and not REFERENCE.search(node):
            is_secret = has_key or looks_secret(path[-1], node) or OPAQUE.search(node)
            return f"${{{self._variable(path, node, taken)}}}" if is_secret and node.lower() not in DUMMIES else node
        if has_key or (VALUE.search(node) or OPAQUE.search(node) if is_expanded else looks_secret(path[-1], node)):
            raise ValueError(f"seems to have a secret in {json.dumps('.'.join(path[1:]))}")
        return node

    def _variable(self, path: tuple[str, ...], literal: str, taken: dict[str, str]) -> str:
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", "_".join([Path(path[0]).stem, *path[2:3], path[-1]]))
        name, value = re.sub(r"[^A-Z0-9]+", "_", words.upper())[:100], re.sub(r"\$([$!])", r"\1", literal)
        while (self._there | self.needed | taken).get(name, value) != value:
            name += "_2"
        taken[name] = value
        return name

    def changes(self) -> list[FileChange]:
        new = {name: re.sub(r"['\\]", r"\\\g<0>", key) for name, key in self.needed.items() if name not in self._there}
        lines = "".join(f"{name}='{key}'\n" for name, key in new.items()).encode()
        start = self._was.rstrip(b"\n") + b"\n" if self._was else HEADER.encode()
        return [FileChange.of(self.path, self._was, start + lines, 0o600)] if new else []
