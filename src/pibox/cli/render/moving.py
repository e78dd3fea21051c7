"""Renders the result of `setup --from`."""

from collections import Counter
from pathlib import Path

from pibox.cli.render.config import edit_fields, expecting
from pibox.cli.render.console import Result, printable
from pibox.cli.render.status import labelled, status_result
from pibox.cli.render.verify import report_result
from pibox.cli.render.volume import import_result
from pibox.commands.moving.comparison import Comparison
from pibox.commands.moving.moving_in import Moved, Planned
from pibox.core.advice import advise
from pibox.core.errors import StepFailed
from pibox.core.paths import config_folder
from pibox.project.config.edit import Edited
from pibox.project.trust.approvals import keys_in
from pibox.project.workspace import with_tilde


def move_result(moved: Moved) -> Result:
    said = " ".join(moved.config.notes)
    imported = import_result(moved.imported, str(moved.status.workspace.folder), dry_run=False)
    left = {what: why for what, why in moved.imported["left"].items() if f"{what}: {why}" not in said}
    text = import_result({**moved.imported, "left": left}, str(moved.status.workspace.folder), dry_run=False).text
    status = status_result(moved.status, applied=True)
    result = _config_result(moved.config).then(imported._replace(text=text)).then(status)
    result = result.then(report_result(moved.report, verbose=False)).then(_comparison_result(moved.comparison))
    # Both the import and `up` have these fields.
    lists = {key: [*moved.imported[key], *getattr(moved.status.report, key)] for key in ("notes", "problems")}
    rows = [*(("warning", each) for each in moved.warnings), *([] if result.error else [("next", str(advise("pi")))])]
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
        rows.append(("note", f"Not compared, because their files are not in the source: {', '.join(found.unasked)}"))
    hint = "The notes above say what was left out. Keep the old set-up until you have added what you need."
    error = StepFailed("tools-missing", f"The box lacks: {', '.join(found.missing)}.", hint) if found.missing else None
    fields = {name: getattr(found, name) for name in ("old", "new", "missing", "added", "unasked", "reason")}
    return Result(labelled(rows), {"tools": fields}, error)
