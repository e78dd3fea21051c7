"""The steps of moving in. Each does nothing if it is done already, so a second run finishes an interrupted one."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from pibox.commands import verify
from pibox.commands.doctor.keys import missing_default_key
from pibox.commands.importing import import_from
from pibox.commands.moving import personal_config
from pibox.commands.moving.additions import Additions
from pibox.commands.moving.comparison import Comparison, compare
from pibox.commands.moving.source import opened
from pibox.commands.up import up
from pibox.core.errors import BadInput
from pibox.project import trust
from pibox.project.config import values
from pibox.project.config.edit import Edited
from pibox.project.config.explain import explain
from pibox.project.workspace import Workspace
from pibox.targets.container.volume.importing import parse_map
from pibox.targets.kinds import machine_target_of, target_of
from pibox.targets.protocol import Status
from pibox.verify.report import VerifyReport
from pibox_entry.plan_settings import leaves


class Request(NamedTuple):
    source: str
    maps: list[str]
    without: list[str]
    pass_env: list[str]
    locked: bool


class Moved(NamedTuple):
    config: Edited
    imported: dict[str, Any]
    status: Status
    report: VerifyReport
    comparison: Comparison
    warnings: list[str]


class Planned(NamedTuple):
    file: Path
    additions: Additions
    pass_env: list[str]
    imported: dict[str, Any]


def plan(workspace: Workspace, ask: trust.Ask, request: Request) -> Planned:
    _require_valid(request)
    project = trust.approved_project(workspace, ask)
    with opened(request.source, project) as source:
        additions = Additions(source.read(), project, request.without)
    handled = source.as_written(additions.handled)
    imported = import_from(workspace, ask, request.source, request.maps, dry_run=True, handled=handled)
    # The import has seen the config as it is now. These settings will be defaults by the time that it runs.
    defaults = [".".join(path) + "." for path, _ in leaves(additions.settings)]
    for item, key in imported["facts"]["settings"].items():
        if any(default.startswith(f"{key}.") for default in defaults):
            imported["added"].remove(item)
    return Planned(workspace.layer_files["personal"], additions, request.pass_env, imported)


def move_in(workspace: Workspace, ask: trust.Ask, request: Request) -> Moved:
    _require_valid(request)
    with opened(request.source, trust.approved_project(workspace, ask)) as source:
        old = source.read()
        additions, config = personal_config.write(
            workspace, ask, lambda project: Additions(old, project, request.without), locked=request.locked
        )
        _pass(workspace, ask, request.pass_env, config)
        handled = source.as_written(additions.handled)
        # pi has so far started only on an empty home, so no package has yet made a store of its own.
        imported = import_from(workspace, ask, request.source, request.maps, dry_run=False, handled=handled)
        if imported["facts"]["has_new_key"]:
            config.notes.append("Only this project's box gets the keys of auth.json. Other projects need box.pass_env.")
        status = up(workspace, ask, locked=request.locked).converged()
        warnings = _offer_key(workspace, ask, imported, config)
        report = verify.verify(workspace, ask, connect=False, probe=None)
        image = str(machine_target_of(workspace).build_in_use())
        comparison = compare(workspace.engine, source, source.as_written(additions.unwanted), image, report.tools)
    return Moved(config, imported, status, report, comparison, warnings)


def _require_valid(request: Request) -> None:
    parse_map(request.maps)
    for name in request.pass_env:
        try:
            TypeAdapter(values.Variable).validate_python(name)
        except ValidationError as invalid:  # the text is not repeated, since it may be NAME=KEY
            message = f"The argument of --pass-env {explain(invalid.errors()[0])[1]}."
            raise BadInput("usage", message, "For example: --pass-env ANTHROPIC_API_KEY") from None


def _pass(workspace: Workspace, ask: trust.Ask, names: list[str], config: Edited) -> None:
    if names:
        done = personal_config.pass_variables(workspace, ask, names)
        config.files += [file for file in done.files if file not in config.files]
        config.approved += done.approved
        config.notes += done.notes


def _offer_key(workspace: Workspace, ask: trust.Ask, imported: dict[str, Any], config: Edited) -> list[str]:
    """Offers to pass the variables that the default model needs. Returns a warning if it still has no key."""
    project, target = trust.as_approved(workspace), target_of(workspace)
    if not (missing := missing_default_key(project, target)):
        return []
    names = [name for name in missing.variables if os.environ.get(name)]
    if not names and missing.provider in imported["facts"]["left_logins"]:
        return [f"{missing.problem} Your old login cannot be copied, so type /login in pi."]
    names = [name for name in names or missing.variables[-1:] if name not in project.config.box.pass_env]
    if not names:
        return [f"{missing.problem} {missing.remedy}"]
    if not ask(f"Your default model, from {missing.provider}, needs {' and '.join(names)}. Pass it to all your boxes?"):
        flags = " ".join(f"--pass-env {name}" for name in names)
        return [f"{missing.problem} To pass the key from your shell, run this again with: {flags}"]
    _pass(workspace, ask, names, config)
    missing = missing_default_key(trust.as_approved(workspace), target)
    return [f"{missing.problem} {missing.remedy}"] if missing else []
