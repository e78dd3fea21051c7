"""A workspace with its validated config."""

import os
import re
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter, ValidationError

from pibox.core import inputs
from pibox.core.errors import BadInput
from pibox.project.config import values
from pibox.project.config.entries import Folder, MountEntry, parse_mount
from pibox.project.config.layer import HINT, Content, Layer, explain, merged, read_layer, written_at
from pibox.project.config.lines import KeyPath, dotted
from pibox.project.config.schema import Config, Ssh
from pibox.project.workspace import Workspace

SHOWN_ERRORS = 5

T = TypeVar("T")
Readings = dict[Hashable, Any]


@dataclass(frozen=True)
class Project:
    workspace: Workspace
    layers: tuple[Layer, ...]  # the files that exist. A later one overrides an earlier one
    config: Config  # as written: the environment's overrides are the properties below
    readings: Readings = field(default_factory=dict, compare=False, repr=False)  # see `once`

    def once(self, key: Hashable, read: Callable[[], T]) -> T:
        """Reads something only once for this command, so that what it acts on is what was approved."""
        if key not in self.readings:
            self.readings[key] = read()
        return cast(T, self.readings[key])

    def real_path(self, path: Path) -> Path:
        """Returns where a path led when this command first looked."""
        return self.once(("real path", path), lambda: inputs.real_path(path))

    @cached_property
    def team(self) -> "Project":
        """The project as teammates see it: pibox.toml without the local and personal config."""
        alone = tuple(layer for layer in self.layers if layer.name == "project")
        return self if alone == self.layers else project_of(self.workspace, alone, self.readings)

    def content_of(self, layer: str) -> Content:
        """Returns what one file says by itself, which is nothing if the file does not exist."""
        return next((each.content for each in self.layers if each.name == layer), {})

    def with_layer(self, new: Layer) -> "Project":
        layers = {layer.name: layer for layer in (*self.layers, new)}
        in_order = tuple(layers[name] for name in self.workspace.layer_files if name in layers)
        return project_of(self.workspace, in_order, self.readings)

    @property
    def base(self) -> str:
        return _override("PIBOX_BASE", values.ImageName) or self.config.image.base

    @property
    def own_image(self) -> str:
        """The image that has to be within reach: the team's pushed one, or else the base."""
        return self.config.image.from_ or self.base

    @property
    def users_base(self) -> str | None:
        """The base that the user has named outside the workspace, if there is one."""
        named = self.content_of("personal").get("image", {}).get("base")
        return _override("PIBOX_BASE", values.ImageName) or (named if isinstance(named, str) else None)

    @property
    def build_network(self) -> str:
        return _override("PIBOX_BUILD_NETWORK", values.NetworkName) or self.config.image.network

    @property
    def ssh(self) -> Ssh:
        """The [ssh] table. It is empty on a host, because it names keys on this machine."""
        return Ssh() if self.workspace.remote else self.config.ssh

    @property
    def volume(self) -> str:
        return self.config.box.volume or self.workspace.volume

    def host_path(self, text: str) -> Path:
        """Makes a path from the config absolute, without following symlinks."""
        return Path(os.path.normpath(self.workspace.root / os.path.expanduser(text)))

    def path_there(self, text: str) -> Path:
        """Like `host_path`, but on the machine where the box runs."""
        if not (remote := self.workspace.remote):
            return self.host_path(text)
        return Path(os.path.normpath(remote.folder / re.sub(r"^~(?=/|$)", lambda _: str(remote.home), text)))

    @property
    def hidden(self) -> list[str]:
        """The paths in the workspace that neither the box nor a build may read."""
        box, root = self.config.box, self.workspace.root
        secrets = self.real_path(self.host_path(box.env_file)) if box.env_file else root
        paths = {*box.hide, *([str(secrets.relative_to(root))] if root in secrets.parents else [])}
        return sorted(path for path in paths if not any(path.startswith(f"{other}/") for other in paths))

    def hidden_in(self, source: Path) -> str | None:
        """Returns a hidden path that is `source`, contains it, or is inside it."""
        real, places = inputs.real_path(source), {path: self.workspace.root / path for path in self.hidden}
        holds = (path for path, place in places.items() if place.is_relative_to(real) and place.exists())
        return next((path for path, place in places.items() if real.is_relative_to(place)), next(holds, None))

    def require_native(self) -> None:
        if key := self.config.needs_container:
            problem = "needs a container, because a native install cannot restrict pi. Remove it to go without"
            raise self.refusal([*key], problem)

    def root_of(self, name: str, opt: str) -> str:
        """Returns the folder in which pi finds this package."""
        package = self.config.packages[name]
        if not (package.dev and isinstance(origin := package.origin, Folder)):
            return f"{opt}/{name}"
        if name not in self.dev_outside:
            return str(self.workspace.folder / self.host_path(origin.path).relative_to(self.workspace.root))
        return f"/opt/{name}" if opt == "/opt" else str(self.path_there(origin.path))

    @property
    def dev_outside(self) -> dict[str, str]:
        """The source of each `dev` package that is outside the workspace, as the config gives it."""
        origins = {name: package.origin for name, package in self.config.packages.items() if package.dev}
        sources = {name: origin.path for name, origin in origins.items() if isinstance(origin, Folder)}
        root = self.workspace.root
        return {name: source for name, source in sources.items() if not self.host_path(source).is_relative_to(root)}

    @property
    def mounts(self) -> list[tuple[KeyPath, MountEntry]]:
        """What a box gets beside its home and workspace, each with the key that asks for it."""
        found: list[tuple[KeyPath, MountEntry]] = [
            (["box", "mounts", index], parse_mount(text)) for index, text in enumerate(self.config.box.mounts)
        ]
        for name, source in self.dev_outside.items():
            found.append((["packages", name, "source"], MountEntry(source, f"/opt/{name}", read_only=True)))
        return found

    def refusal(self, path: KeyPath, problem: str) -> BadInput:
        """Returns a config error for a problem that the schema cannot see, such as a missing folder."""
        return BadInput("config", _sentence(self.layers, path, problem), HINT)


def load_project(workspace: Workspace) -> Project:
    files = {name: file for name, file in workspace.layer_files.items() if os.path.lexists(inputs.watch(file))}
    own = {name: file for name, file in files.items() if name != "personal"}
    for file in (*own.values(), workspace.lock_file):
        _require_inside(workspace, file, [])
    project = project_of(workspace, tuple(read_layer(name, file) for name, file in files.items()), {})
    for file in own.values():
        _require_inside(workspace, file, project.hidden)
    try:
        project.team  # noqa: B018
    except BadInput as error:
        error.hint = (
            "pibox.toml must be valid on its own, because teammates do not have your local or personal config. "
            "Move the missing keys into pibox.toml."
        )
        raise
    return project


def _require_inside(workspace: Workspace, file: Path, hidden: list[str]) -> None:
    """With a link, the agent could give its box the config of any other project, and so read that."""
    real = inputs.real_path(file) if os.path.islink(file) else workspace.root
    if not real.is_relative_to(workspace.root) or any(real.is_relative_to(workspace.root / each) for each in hidden):
        message = f"{file} is a link to {real}, which the box cannot see. The agent may have made that link."
        hint = "Delete the link. If it is yours, copy the file instead, or use your personal config."
        raise BadInput("config", message, hint, unchanged=True)


def personal_project(workspace: Workspace) -> Project:
    """Returns the project without the workspace's own files, or with no config at all if that is not valid either."""
    with suppress(BadInput):
        return project_of(workspace, (read_layer("personal", workspace.layer_files["personal"]),), {})
    return project_of(workspace, (), {})


def project_of(workspace: Workspace, layers: tuple[Layer, ...], readings: Readings) -> Project:
    try:
        project = Project(workspace, layers, Config.model_validate(merged(layer.content for layer in layers)), readings)
    except ValidationError as invalid:
        found = [_sentence(layers, *explain(error)) for error in invalid.errors()[:SHOWN_ERRORS]]
        more = [f"And {invalid.error_count() - len(found)} more."] if invalid.error_count() > len(found) else []
        raise BadInput("config", "\n".join(found + more), HINT) from None
    for name, package in project.config.packages.items():
        folder = project.host_path(origin.path) if isinstance(origin := package.origin, Folder) else workspace.root
        if package.dev and folder.is_file():
            raise project.refusal(["packages", name, "dev"], "needs a source that is a folder")
        if package.dev and folder.is_relative_to(workspace.root) and not workspace.holds(folder):
            problem = "has a source that is a link out of the workspace. Name the folder that the link points to"
            raise project.refusal(["packages", name, "dev"], problem)
        if workspace.folder.is_relative_to(f"/opt/{name}"):
            raise project.refusal(["packages", name], f"would be installed at /opt/{name}, where the workspace is")
    return project


def _sentence(layers: tuple[Layer, ...], path: KeyPath, problem: str) -> str:
    layer, path = written_at(layers, path)
    place = f"{layer.place_of(path)}: " if layer else ""
    return f"{place}{dotted(path)} {problem}{'' if problem.endswith('?') else '.'}"


def _override(variable: str, kind: Any) -> str | None:
    if not (text := inputs.variable(variable)):
        return None
    try:
        return str(TypeAdapter(kind).validate_python(text))
    except ValidationError as invalid:
        raise BadInput("config", f"{variable} {explain(invalid.errors()[0])[1]}.", "Correct or unset it.") from None
