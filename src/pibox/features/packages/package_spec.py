"""Parses the argument of `pibox add`."""

import difflib
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from pibox.core.errors import BadInput
from pibox.core.paths import user_path
from pibox.project.config import catalog, values
from pibox.project.config.editing import section
from pibox.project.config.entries import SOURCE_FORMS, Folder, name_for, parse_source
from pibox.project.config.layer import explain
from pibox.project.lock.folder import secret_in
from pibox.project.workspace import Workspace


@dataclass(frozen=True)
class PackageSpec:
    parts: list[str]  # pieces of TOML to add to the config
    source: tuple[str, str] | None  # the package's name and source, if the user gave a source
    notes: list[str]
    program: str = ""  # as the user has named it, if it is no pi package


def parse_package_spec(
    text: str, workspace: Workspace, layer: str, name: str | None, keys: dict[str, Any]
) -> PackageSpec:
    """Returns the config to add. `keys` are more keys of the package, which come from flags."""
    if text.startswith(("apt:", "tool:")):
        if name or keys:
            raise BadInput("usage", f"--name, --path, --scripts and --dev are for pi packages, and not for {text}.")
        return _program(text, workspace)
    if entry := catalog.entries().get(text) or catalog.presets().get(text):
        if name or keys:
            raise BadInput(
                "usage",
                f"{text} is a catalog entry, so --name, --path, --scripts and --dev do not apply.",
                "To use those flags, give the package's source, such as npm:NAME.",
            )
        return _from_catalog(entry, None)
    try:
        origin = parse_source(text)
    except ValueError as error:
        raise _refusal(text, str(error)) from None
    if keys.get("dev") and (keys.get("scripts") or not (isinstance(origin, Folder) and user_path(text).is_dir())):
        message = "--dev loads a folder in place, so it needs a folder, and runs no install script."
        raise BadInput("usage", message, "For example: pibox add ./my-extension --dev")
    notes = []
    if isinstance(origin, Folder):
        folder = Path(os.path.abspath(os.path.expanduser(origin.path)))
        if not folder.exists():
            raise BadInput("usage", f"{folder} does not exist.", unchanged=True)
        if folder.is_file():
            folder = folder.resolve()
            keys = {**keys, "path": folder.name}
        if not (keys.get("dev") and workspace.holds(folder)) and (secret := secret_in(folder)):
            hint = "Name a single extension file, or a folder that contains only the package."
            raise BadInput(
                "usage",
                f"{folder} contains the secret {secret}, which would be copied into the image.",
                hint,
                unchanged=True,
            )
        if folder == workspace.root and not keys.get("dev"):
            notes.append(
                "The package's source is the whole project, so every edit causes a rebuild. To load it straight "
                "from the workspace, add it with --dev."
            )
        origin, text = Folder(str(folder)), workspace.spelled(folder, layer)
    elif (entry := catalog.entry_for(origin)) and not name and not keys:
        return _from_catalog(entry, text)
    name = name or name_for(origin, keys.get("path"))
    for flag, kind, value in (("name", values.PackageName, name), ("path", values.InnerPath, keys.get("path", "."))):
        _require_valid(kind, value, f"The {flag} {value}", f"Give another --{flag}.")
    return PackageSpec([section(("packages", name), {"source": text, **keys})], (name, text), notes)


def _program(text: str, workspace: Workspace) -> PackageSpec:
    kind, _, wanted = text.partition(":")
    if kind == "apt":
        if workspace.native:
            raise BadInput("usage", "A native install has no Debian packages of its own.", f"Try tool:{wanted}.")
        _require_valid(values.AptPackage, wanted, "What follows apt:", "For example: pibox add apt:sqlite3")
        return PackageSpec([section(("image",), {"apt": [wanted]})], None, [], text)
    name, _, version = wanted.replace("@", "=", 1).partition("=")
    hint = "For example: pibox add tool:uv, or pibox add tool:go=1.25"
    _require_valid(values.ToolName, name, "What follows tool:", hint)
    _require_valid(values.ToolVersion, version or "*", "The version", hint)
    return PackageSpec([section(("tools",), {name: version or "*"})], None, [], text)


def _require_valid(kind: Any, value: str, subject: str, hint: str) -> None:
    try:
        TypeAdapter(kind).validate_python(value)
    except ValidationError as invalid:
        raise BadInput("usage", f"{subject} {explain(invalid.errors()[0])[1]}.", hint) from None


def _from_catalog(entry: catalog.CatalogEntry, source: str | None) -> PackageSpec:
    entries = catalog.with_included(entry)
    parts = [each.text for each in entries]
    if source:
        parts[0] = parts[0].replace(json.dumps(entry.package["source"]), json.dumps(source))
    return PackageSpec(
        parts, (entry.name, source) if source else None, [each.advice for each in entries if each.advice]
    )


def _refusal(text: str, problem: str) -> BadInput:
    if problem != f"must be {SOURCE_FORMS}":
        return BadInput("usage", f"The source {problem}.")
    known = [*catalog.entries(), *catalog.presets()]
    guesses = difflib.get_close_matches(text, known, n=1, cutoff=0.75) + [
        each for each in known if each.endswith(f"-{text}")
    ]
    if os.path.exists(text):
        guesses.append(f"./{text}")
    elif re.fullmatch(r"(@[\w.-]+/)?[\w.@^~-]+", text):
        guesses.append(f"npm:{text}")
    hint = f"Did you mean {' or '.join(dict.fromkeys(guesses))}?" if guesses else "`pibox catalog` lists the names."
    if re.fullmatch(r"(?!pi-)[a-z0-9][\w.+-]+", text):
        hint += f"\nFor a program, write apt:{text} or tool:{text}."
    return BadInput("usage", f"That is neither a name in the catalog nor a source. A source is {SOURCE_FORMS}.", hint)
