"""The steps of moving in. Each does nothing if it is done already, so a second run finishes an interrupted one."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from pibox.command.up import status_result, up
from pibox.core.advice import advise
from pibox.core.errors import BadInput, StepFailed
from pibox.core.paths import config_folder
from pibox.features.credentials.keys import missing_default_key
from pibox.features.credentials.on_engine.login import store_key
from pibox.features.data.on_engine.importing import Part, import_from, parse_map
from pibox.features.data.output import import_result
from pibox.features.packages.output import edit_fields, expecting
from pibox.features.projects import answers, old_keys, personal_config
from pibox.features.projects.old_setup import Comparison, compare, opened
from pibox.features.projects.personal_config import Additions
from pibox.features.verify import verify
from pibox.features.verify.output import report_result
from pibox.features.verify.own_setup import turn_on_own_setup
from pibox.project import own_logins, trust
from pibox.project.config import values
from pibox.project.config.layer import explain
from pibox.project.config.providers import LOGINS
from pibox.project.trust.approvals import keys_in
from pibox.project.trust.own_changes import Edited
from pibox.project.workspace import Workspace, with_tilde
from pibox.system.console import Result, labelled, printable
from pibox.targets.box.seal import box_config, upstreams_of
from pibox.targets.kinds import machine_target_of, target_of
from pibox.targets.protocol import Status
from pibox.verify.probe import TurnPlan
from pibox.verify.runner import VerifyReport
from pibox_entry.key_paths import leaves
from pibox_entry.transfer.old_pi import OldPi
from pibox_entry.transfer.send import AUTH


class MoveRequest(NamedTuple):
    source: str
    maps: list[str]
    without: list[str]
    pass_env: list[str]
    locked: bool
    part: Part = Part.ALL
    offers_key: bool = True


class MoveResult(NamedTuple):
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


def plan(workspace: Workspace, ask: trust.Ask, request: MoveRequest) -> Planned:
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


def move_in(workspace: Workspace, ask: trust.Ask, request: MoveRequest) -> MoveResult:
    _require_valid(request)
    with opened(request.source, trust.approved_project(workspace, ask)) as source:
        old = source.read()
        additions, config = personal_config.write(
            workspace, ask, lambda project: Additions(old, project, request.without), locked=request.locked
        )
        _pass(workspace, ask, request.pass_env, config)
        handled = [*source.as_written(additions.handled), *_keep_keys_outside(workspace, old, config)]
        # pi has so far started only on an empty home, so no package has yet made a store of its own.
        imported = import_from(
            workspace, ask, request.source, request.maps, dry_run=False, handled=handled, part=request.part
        )
        maps = [f"{was}={now}" for was, now in parse_map(request.maps)]
        answers.remember(answers.SOURCE, [str(source.origin), maps])
        answers.remember(answers.MOVE_IN, False)
        if imported["facts"]["has_new_key"]:
            config.notes.append("Some keys of auth.json are only in this box. For another project, use box.pass_env.")
        status = up(workspace, ask, locked=request.locked).converged()
        warnings = _offer_key(workspace, ask if request.offers_key else lambda _: None, imported, config)
        report = verify.verify(workspace, ask, connect=False, probe=None)
        image = str((target := machine_target_of(workspace)).build_in_use())
        comparison = compare(source, source.as_written(additions.unwanted), image, report)
        if comparison.missing:  # an extension that is in no package may register them only for a prompt
            later = turn_on_own_setup(target, trust.as_approved(workspace), TurnPlan()).tools or []
            comparison = replace(comparison, new=list(dict.fromkeys([*(comparison.new or ()), *later])))
    return MoveResult(config, imported, status, report, comparison, warnings)


def _keep_keys_outside(workspace: Workspace, old: OldPi, config: Edited) -> list[str]:
    """Gives the keys of auth.json to all boxes. Returns the entries that this box's own auth.json then does without."""
    file, found = own_logins.file_of(workspace), old_keys.in_auth_file(old)
    if new := [each for each in found if each.provider not in own_logins.read(file)]:
        for each in new:
            store_key(workspace, each.provider, each.key, each.url)
        names = " and ".join(each.provider for each in new)
        config.notes.append(f"All your boxes can use your key for {names}, but cannot read it. See: {advise('login')}")
    stored, served = own_logins.read(file), upstreams_of(box_config(trust.as_approved(workspace)))
    same = {each.provider for each in found if stored[each.provider].key == each.key}
    return [f"{AUTH}#{each.name}" for each in served if each.name in same]


def _require_valid(request: MoveRequest) -> None:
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
        again = f"run: {advise('login', missing.provider)}" if missing.provider in LOGINS else "type /login in pi"
        return [f"{missing.problem} Your old login cannot be copied, so {again}."]
    names = [name for name in names or missing.variables[-1:] if name not in project.config.box.pass_env]
    if not names:
        return [f"{missing.problem} {missing.remedy}"]
    if not ask(f"Your default model, from {missing.provider}, needs {' and '.join(names)}. Pass it to all your boxes?"):
        flags = " ".join(f"--pass-env {name}" for name in names)
        return [f"{missing.problem} To pass the key from your shell, run this again with: {flags}"]
    _pass(workspace, ask, names, config)
    missing = missing_default_key(trust.as_approved(workspace), target)
    return [f"{missing.problem} {missing.remedy}"] if missing else []


def move_result(moved: MoveResult) -> Result:
    said = " ".join(moved.config.notes)
    imported = import_result(moved.imported, str(moved.status.workspace.folder), dry_run=False)
    left = {what: why for what, why in moved.imported["left"].items() if f"{what}: {why}" not in said}
    text = import_result({**moved.imported, "left": left}, str(moved.status.workspace.folder), dry_run=False).text
    status = status_result(moved.status, applied=True)
    result = _config_result(moved.config).then(imported._replace(text=text)).then(status)
    result = result.then(report_result(moved.report, verbose=False)).then(_comparison_result(moved.comparison))
    # Both the import and `up` have these fields.
    lists = {key: [*moved.imported[key], *getattr(moved.status.report, key)] for key in ("notes", "problems")}
    rows = [("warning", each) for each in moved.warnings]
    rows += [] if result.error else [("next", str(advise("pi")))]
    return result.then(Result(labelled(rows), {**lists, "warnings": moved.warnings}))


def planned_move_result(planned: Planned, here: str) -> Result:
    additions = planned.additions
    new = [path for path in additions.copies if not path.exists()]
    new += [Path(change.path) for change in additions.keys.changes()]
    rows = [("to write", line) for line in _grouped(new)]
    rows += [*(("to pass", name) for name in planned.pass_env), *(("note", note) for note in additions.notes)]
    heading = f"To add to {with_tilde(planned.file)}:\n\n" if additions.text else "The personal config has it all.\n"
    fields = {"config": additions.text, "files": list(map(str, new)), "notes": additions.notes}
    config = Result(f"{printable(heading + additions.text)}\n{labelled(rows)}".rstrip(), {"personal": fields})
    return config.then(import_result(planned.imported, here, dry_run=True))


def _config_result(done: Edited) -> Result:
    rows = [("package", name + expecting(expect)) for name, expect in done.packages.items()]
    rows += [("wrote", line) for line in _grouped(done.files)] or [("note", "Your personal config has it all already.")]
    keys = keys_in(done.approved)
    rows += [("approved", ", ".join(keys))] if keys else []
    fields = edit_fields(done)
    return Result(labelled([*rows, *(("note", note) for note in done.notes)]), {"personal": fields})


def _grouped(files: list[Path]) -> list[str]:
    """Names each copied folder, and not each file in it."""
    top = config_folder()
    counts = Counter(top.joinpath(*path.relative_to(top).parts[:2]) if top in path.parents else path for path in files)
    return [with_tilde(path) + (f" ({count} files)" if count > 1 else "") for path, count in counts.items()]


def _comparison_result(found: Comparison) -> Result:
    if found.old is None:
        rows = [("tools", f"Not compared, because the old set-up could not be asked: {found.reason}")]
    elif found.new is None:
        rows = [("tools", "Not compared, because pi does not start in the box.")]
    else:
        had = len(found.old)
        share = f"{had - len(found.missing)} of the" if found.missing else "all"
        rows = [("tools", f"The box has {share} {had} tools that pi loads from the old set-up, including pi's own.")]
    rows += [(label, ", ".join(names)) for label, names in (("missing", found.missing), ("new", found.added)) if names]
    if found.unasked:
        rows.append(
            (
                "note",
                f"Not compared, because the copy of the old set-up could not start them: {', '.join(found.unasked)}",
            )
        )
    hint = "The notes above say what was left out. Keep the old set-up until you have added what you need."
    error = StepFailed("tools-missing", f"The box lacks: {', '.join(found.missing)}.", hint) if found.missing else None
    fields = {name: getattr(found, name) for name in ("old", "new", "missing", "added", "unasked", "reason")}
    return Result(labelled(rows), {"tools": fields}, error)
