"""Renders the results of the commands on the home volume."""

from typing import Any

from pibox.core.advice import advise
from pibox.core.errors import BadInput, PiboxError, StepFailed
from pibox.core.process import size_text
from pibox.features.data.storage import Restored
from pibox.system.console import Result, printable
from pibox.targets.box.backup import Backup

SHOWN = 20


def backup_fields(backup: Backup | None) -> dict[str, Any]:
    return {"backup": {"file": str(backup.file), "bytes": backup.size} if backup else None}


def _beside_home(of: Backup | Restored) -> str:
    parts = ["the workspace"] if of.has_workspace else []
    parts += [f"the data of {', '.join(of.services)}"] if of.services else []
    return "".join(f" and {part}" for part in parts)


def restore_advice(backup: Backup | None) -> Result:
    """Names the backup of a home volume that was emptied or deleted."""
    if not backup:
        return Result("", backup_fields(None))
    command = advise("restore", str(backup.file), "--replace")
    return Result(f"To restore the old home{_beside_home(backup)}, run: {command}", backup_fields(backup))


def backup_result(volume: str, backup: Backup) -> Result:
    text = f"Backed up {volume}{_beside_home(backup)} ({size_text(backup.size)}) to {backup.file}"
    return Result(
        text, {"volume": {"name": volume}, "services": backup.services, **backup_fields(backup)}, summary=text
    )


def restore_result(restored: Restored) -> Result:
    lines = [f"The volume's previous contents are backed up in {restored.previous.file}"] if restored.previous else []
    done = f"Restored {restored.members} files and folders to {restored.volume}{_beside_home(restored)}."
    fields = {"volume": {"name": restored.volume}, "members": restored.members, "services": restored.services}
    return Result("\n".join([done, *lines, f"Next: {advise('up')}"]), fields | backup_fields(restored.previous))


def import_result(outcome: dict[str, Any], here: str, *, dry_run: bool) -> Result:
    copied = ", ".join(f"{kind} {count}" for kind, count in outcome["copied"].items()) or "none"
    elsewhere = [
        f"{path} ({count})" for path, count in outcome["workspaces"].items() if not f"{path}/".startswith(f"{here}/")
    ]
    lines = [f"{'Files to copy' if dry_run else 'Files copied'}: {copied}. Already there: {outcome['identical']}."]
    lines += _section("Other files", outcome["other"])
    lines += _section("To add" if dry_run else "Added", outcome["added"])
    lines += _section("Not copied, because the box has its own version", outcome["kept"])
    lines += _section("Left out", [f"{what}: {why}" for what, why in outcome["left"].items()])
    lines += _section(
        f"Transcripts from other folders. To resume them here, import again with --map FOLDER={here}", elsewhere
    )
    lines += _section("These --map paths matched nothing", outcome["unused"])
    lines += _section("Notes", outcome["notes"])
    hint = "Everything else was imported. Fix the problem above, and run the import again."
    error = StepFailed("import", "\n".join(outcome["problems"]), hint) if outcome["problems"] else None
    shown = {key: value for key, value in outcome.items() if key != "facts"}
    return Result(printable("\n".join(lines)), {**shown, "dry_run": dry_run}, error)


def _section(heading: str, items: list[str]) -> list[str]:
    more = [f"and {len(items) - SHOWN} more, which --json lists"] if len(items) > SHOWN else []
    return [f"{heading}:", *(f"  {item}" for item in items[:SHOWN] + more)] if items else []


def settings_result(answer: dict[str, Any]) -> Result:
    rows, error = answer["defaults"], _settings_error(answer)
    differing = [row for row in rows if row["state"] != "default"]
    lines = [*answer["changes"], *(line for row in differing for line in _difference(row))]
    if differing:
        lines.append(f"To restore a default, run: {advise('settings', '--reset', 'KEY')}")
    elif not error:
        lines.append("Nothing differs from the defaults." if rows else "pibox.toml has no [settings] or [files].")
    return Result(printable("\n".join(lines)), {"defaults": rows, "changes": answer["changes"]}, error)


def _difference(row: dict[str, Any]) -> list[str]:
    if row["default"] is None:
        compare = advise("exec", "--", "sh", "-c", f"diff {row['source']} {row['key']}")
        return [f"{row['key']} is {row['state']}. To compare it with the default, run: {compare}"]
    return [row["key"], f"  default  {row['default']}", f"  yours    {row['value'] or '(deleted)'}"]


def _settings_error(answer: dict[str, Any]) -> PiboxError | None:
    if answer["unknown"]:
        known = ", ".join(row["key"] for row in answer["defaults"]) or "none"
        return BadInput(
            "usage", f"{answer['unknown'][0]} has no default. Nothing was reset.", f"The defaults are: {known}"
        )
    return (
        StepFailed("not-converged", "\n".join(answer["problems"]), f"Fix the file in `{advise('shell')}`.")
        if answer["problems"]
        else None
    )
