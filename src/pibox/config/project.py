"""A workspace with its validated config."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from pibox.config import values
from pibox.config.explain import explain
from pibox.config.layer import HINT, Layer, read_layer
from pibox.config.lines import KeyPath, dotted
from pibox.config.schema import Config, Ssh
from pibox.errors import BadInput
from pibox.workspace import Workspace

SHOWN_ERRORS = 5


@dataclass(frozen=True)
class Project:
    workspace: Workspace
    layer: Layer | None
    config: Config  # as written: the environment's overrides are the properties below

    @property
    def base(self) -> str:
        return _override("PIBOX_BASE", values.ImageName) or self.config.image.base

    @property
    def build_network(self) -> str:
        return _override("PIBOX_BUILD_NETWORK", values.NetworkName) or self.config.image.network

    @property
    def ssh(self) -> Ssh:
        """[ssh] names this machine's keys, which stay here."""
        return Ssh() if self.workspace.away else self.config.ssh

    @property
    def volume(self) -> str:
        return self.config.box.volume or f"{self.workspace.name}-home"

    def host_path(self, text: str) -> Path:
        """Of a path in the config, with symlinks not yet followed. Approving a path and using it both go by this."""
        return Path(os.path.normpath(self.workspace.root / os.path.expanduser(text)))

    def path_there(self, text: str) -> Path:
        """The same, on the machine where the box runs."""
        if not (away := self.workspace.away):
            return self.host_path(text)
        return Path(os.path.normpath(away.folder / re.sub(r"^~(?=/|$)", lambda _: str(away.home), text)))

    def refusal(self, path: KeyPath, problem: str) -> BadInput:
        """For what only shows on the disk, such as a folder that is not there."""
        return BadInput("config", _sentence(self.layer, path, problem), HINT)


def load_project(workspace: Workspace) -> Project:
    layer = read_layer(workspace.config_file) if workspace.config_file else None
    try:
        project = Project(workspace, layer, Config.model_validate(layer.content if layer else {}))
    except ValidationError as invalid:
        found = [_sentence(layer, *explain(error)) for error in invalid.errors()[:SHOWN_ERRORS]]
        more = [f"And {invalid.error_count() - len(found)} more."] if invalid.error_count() > len(found) else []
        raise BadInput("config", "\n".join(found + more), HINT) from None
    for name in project.config.packages:
        if workspace.folder.is_relative_to(f"/opt/{name}"):
            raise project.refusal(["packages", name], f"would be vendored at /opt/{name}, where the workspace is")
    return project


def _sentence(layer: Layer | None, path: KeyPath, problem: str) -> str:
    place = f"{layer.place_of(path)}: " if layer else ""
    return f"{place}{dotted(path)} {problem}{'' if problem.endswith('?') else '.'}"


def _override(variable: str, kind: Any) -> str | None:
    if not (text := os.environ.get(variable)):
        return None
    try:
        return str(TypeAdapter(kind).validate_python(text))
    except ValidationError as invalid:
        raise BadInput("config", f"{variable} {explain(invalid.errors()[0])[1]}.", "Correct or unset it.") from None
