"""Reads a pi that was set up by hand, and writes the config for it. `init --from` and `setup --from` start here."""

import json
import os
from pathlib import Path
from typing import Any

from pibox.core.errors import BadInput
from pibox.features.projects import existing_packages
from pibox.features.projects.existing_packages import (
    Copies,
    ExistingPackage,
    ExistingPackages,
    config_settings,
    resource_paths,
)
from pibox.project.config.editing import section
from pibox.project.workspace import Workspace
from pibox_entry import settings_file
from pibox_entry.exact_json import dumps
from pibox_entry.protocol import EntryError
from pibox_entry.transfer.old_pi import OldPi
from pibox_entry.transfer.portable import NOT_IN_THE_BOX

LEFT_BEHIND = ("AGENTS.md", "APPEND_SYSTEM.md", "models.json", "keybindings.json", "skills", "prompts", "themes")
COPIES_FOLDER = "pi-packages"  # beside the config file


class Existing:
    """The config for `init --from`."""

    def __init__(self, source: str, workspace: Workspace, layer: str) -> None:
        given = Path(os.path.abspath(os.path.expanduser(source)))
        candidates = (given, *(given / folder / "settings.json" for folder in (".pi/agent", "agent", ".")))
        if not (file := next((each for each in candidates if each.is_file()), None)):
            raise BadInput(
                "usage", f"There is no settings.json in {given}.", "Give --from the folder of your pi, such as ~/.pi."
            )
        self.file, self.copies = file, Copies()
        self._folder = workspace.layer_files[layer].parent / COPIES_FOLDER
        old, settings = OldPi.of(str(file.parent)), read_settings(file)
        # The agent can plant links in the workspace, so nothing is copied for a pi that is there.
        is_in_workspace = workspace.agent_can_change(file)
        packages = ExistingPackages(old, settings, copying=not is_in_workspace)
        self.packages = {each.name: package_table(each, workspace, layer, self.copies) for each in packages.found}
        self.settings, notes = config_settings(settings)
        self.notes = [*packages.notes, *notes]
        self.notes += [
            f"Left out {item} in the setting {key}: {NOT_IN_THE_BOX}." for key, item in resource_paths(settings)
        ]
        if others := [name for name in LEFT_BEHIND if (file.parent / name).exists()]:
            self.notes.append(f"Left out {', '.join(others)}. To copy them, use `pibox import` or a [files] table.")
        self.notes.append(
            "Read the config before you share it, because pibox can only guess which settings are secret."
        )

    @property
    def text(self) -> str:
        return config_text(self.packages, self.settings)

    def save_copies(self) -> list[Path]:
        """Writes the copies that the config refers to, and returns their folders."""
        with existing_packages.saved(self.copies) as files:
            return list(dict.fromkeys(self._folder / file.relative_to(self._folder).parts[0] for file in files))


def read_settings(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(dumps(settings_file.parse(settings_file.read(str(file)), str(file)))))
    except EntryError as error:
        raise BadInput("config", str(error), "Nothing was written. Correct it, and run this again.") from None


def package_table(found: ExistingPackage, workspace: Workspace, layer: str, copies: Copies) -> dict[str, Any]:
    """Returns a package's keys in the config, and adds the files that have to be copied for it to `copies`."""
    if not found.files:
        source = found.source if isinstance(found.source, str) else workspace.spelled(found.source, layer)
        return {"source": source, **found.keys}
    parent = workspace.layer_files[layer].parent / COPIES_FOLDER
    if layer != "personal" and not workspace.holds(parent):
        message = f"{parent} is a link out of the workspace, which pibox does not write through."
        raise BadInput("config", message, "Remove the link.", unchanged=True)
    folder = existing_packages.folder_for(found.files, parent / found.name)
    copies.update({folder / path: copy for path, copy in found.files.items()})
    return {"source": f"./{COPIES_FOLDER}/{folder.name}", **found.keys}


def config_text(packages: dict[str, dict[str, Any]], settings: dict[str, Any]) -> str:
    blocks = {key: value for key, value in settings.items() if isinstance(value, dict)}
    plain = {key: value for key, value in settings.items() if key not in blocks}
    parts = [section(("packages", name), package) for name, package in packages.items()]
    parts += [section(("settings",), plain)] if plain else []
    return "\n".join(parts + [section(("settings", key), block) for key, block in blocks.items()])
