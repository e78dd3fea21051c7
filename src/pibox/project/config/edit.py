"""A change to one layer's file, which can be tried before it is written."""

import codecs
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pibox.core.errors import BadInput
from pibox.core.files import read_limited
from pibox.project.config.layer import parse_layer
from pibox.project.config.project import Project
from pibox.project.file_changes import LARGEST, FileChange
from pibox.project.trust.approvals import Difference
from pibox.project.workspace import LOCAL_NAME


class Edit:
    def __init__(self, project: Project, layer: str) -> None:
        workspace = project.workspace
        self.layer, self.file = layer, workspace.layer_files[layer]
        self._real = Path(os.path.realpath(self.file))
        if layer != "personal" and not workspace.holds(self._real):
            message = f"{self.file} is a link out of the workspace, which pibox does not write through."
            raise BadInput("config", message, f"Edit {self._real} by hand.", unchanged=True)
        found = next((each for each in project.layers if each.name == layer), None)
        self.text, self._was = (found.text, found.raw) if found else ("", None)

    def applied(self, project: Project, text: str) -> Project:
        if self.layer == "project":
            workspace = project.workspace._replace(config_file=self.file)
            project = Project(workspace, project.layers, project.config, project.readings)
        return project.with_layer(parse_layer(self.layer, self.file, text))

    def changes(self, text: str) -> list[FileChange]:
        """Returns the change that writes this text, with the file's line endings, byte order mark and mode."""
        was, content = self._was or b"", text.encode()
        content = content.replace(b"\n", b"\r\n") if b"\r\n" in was else content
        if was.startswith(codecs.BOM_UTF8):
            content = codecs.BOM_UTF8 + content
        return [] if text == self.text else [FileChange.of(self._real, self._was, content)]


def ignoring_local_file(root: Path) -> list[FileChange]:
    """Returns the change that adds pibox.local.toml to .gitignore, if that is needed."""
    file = root / ".gitignore"
    if file.is_symlink() or not any((folder / ".git").exists() for folder in (root, *root.parents)):
        return []
    old = read_limited(file, LARGEST, "config")
    content, name = old or b"", LOCAL_NAME.encode()
    if name in (line.lstrip(b"/") for line in content.split()):
        return []
    ending = b"\r\n" if b"\r\n" in content else b"\n"
    if content and not content.endswith(b"\n"):
        content += ending
    return [FileChange.of(file, old, content + name + ending)]


@dataclass
class Edited:
    """What a command that edits the config did."""

    files: list[Path] = field(default_factory=list)  # the files that were written
    packages: dict[str, dict[str, Any]] = field(default_factory=dict)  # added or removed, with their `expect`
    approved: list[Difference] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    costs: list[dict[str, Any]] = field(default_factory=list)  # of the added packages
