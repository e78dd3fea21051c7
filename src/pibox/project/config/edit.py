"""A change to one layer's file, which can be tried before it is written."""

import codecs
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pibox.core.errors import BadInput, StepFailed
from pibox.core.files import write_atomically
from pibox.project.config.layer import parse_layer
from pibox.project.config.project import Project
from pibox.project.workspace import LOCAL_NAME


class Edit:
    def __init__(self, project: Project, layer: str) -> None:
        workspace = project.workspace
        self.layer, self.file = layer, workspace.layer_files[layer]
        self._real = Path(os.path.realpath(self.file))
        if layer != "personal" and not workspace.holds(self._real):
            message = f"{self.file} is a link out of the workspace, which pibox does not write through."
            raise BadInput("config", message, f"Nothing was changed. Edit {self._real} by hand.")
        self._was = self._read()
        self.text = next((each.text for each in project.layers if each.name == layer), "")

    def _read(self) -> bytes | None:
        return self._real.read_bytes() if self._real.exists() else None

    def applied(self, project: Project, text: str) -> Project:
        if self.layer == "project":
            project = Project(project.workspace._replace(config_file=self.file), project.layers, project.config)
        return project.with_layer(parse_layer(self.layer, self.file, text))

    def write(self, text: str) -> None:
        """Writes the text, keeping the file's line endings, byte order mark and mode."""
        if self._read() != self._was:
            raise StepFailed(
                "source-changed",
                f"{self.file} changed while pibox was working, so it was not written.",
                "Run this again.",
            )
        was, content = self._was or b"", text.encode()
        content = content.replace(b"\n", b"\r\n") if b"\r\n" in was else content
        mode = None if self._was is None else self._real.stat().st_mode & 0o777
        if was.startswith(codecs.BOM_UTF8):
            content = codecs.BOM_UTF8 + content
        write_atomically(self._real, content, mode or 0o666)
        if mode:
            self._real.chmod(mode)


def ignore_local_file(root: Path) -> Path | None:
    """Adds pibox.local.toml to .gitignore. Returns that file if it was changed."""
    file = root / ".gitignore"
    if file.is_symlink() or not any((folder / ".git").exists() for folder in (root, *root.parents)):
        return None
    content = file.read_bytes() if file.exists() else b""
    if LOCAL_NAME.encode() in (line.lstrip(b"/") for line in content.split()):
        return None
    ending = b"\r\n" if b"\r\n" in content else b"\n"
    with file.open("ab") as opened:
        if content and not content.endswith(b"\n"):
            opened.write(ending)
        opened.write(LOCAL_NAME.encode() + ending)
    return file


@dataclass
class Edited:
    """What a command that edits the config did."""

    files: list[Path] = field(default_factory=list)  # the files that were written
    packages: dict[str, dict[str, Any]] = field(default_factory=dict)  # added or removed, with their `expect`
    approved: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
