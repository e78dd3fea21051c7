"""Renders the results of the SSH commands."""

import difflib
import re
from pathlib import Path

from pibox.cli.render.console import Result, printable
from pibox.commands.ssh.mux import Edit, Master
from pibox.commands.ssh.ssh_access import Authorization
from pibox.core.advice import advise


def authorization_result(found: Authorization) -> Result:
    headings = {
        "present": f"{found.file} has:",
        "added": f"Added to {found.file}:",
        "removed": f"Removed the box's key from {found.file}. To close any open connection, run: {advise('recreate')}",
        "absent": f"{found.file} does not have this line. To add it, run this again with --add."
        if found.line
        else f"{found.file} has no key for this box.",
    }
    grants = _grants(found.line) if found.line else None
    text = "\n".join(filter(None, [headings[found.state], found.line and f"  {found.line}", grants]))
    return Result(
        printable(text), {"file": str(found.file), "state": found.state, "line": found.line, "grants": grants}
    )


def _grants(line: str) -> str:
    destinations = re.findall(r'permitopen="([^"]*)"', line)
    if 'command="false"' not in line or not destinations:
        return "This line gives the box a shell on this machine, so the agent can do anything that you can."
    return (
        f"This line lets the box jump through this machine to {', '.join(destinations)}, as ProxyJump does. "
        "The box can run no command here, but it can create Unix sockets in the folders that you can write."
    )


def edit_result(edit: Edit, *, dry_run: bool) -> Result:
    before, after = (content.decode("utf-8", "replace").splitlines() for content in (edit.before, edit.after))
    lines = list(difflib.unified_diff(before, after, str(edit.file), str(edit.file), lineterm="", n=1))
    changed = edit.before != edit.after
    if not changed:
        lines = [f"{edit.file} needs no change."]
    elif not dry_run:
        lines.append(f"Wrote {edit.file}." + (f" The old version is saved as {edit.backup}" if edit.backup else ""))
    fields = {
        "file": str(edit.file),
        "changed": changed,
        "dry_run": dry_run,
        "backup": edit.backup and str(edit.backup),
    }
    return Result(printable("\n".join(lines)), fields)


def masters_result(file: Path, has_block: bool, masters: list[Master], *, stopped: bool) -> Result:
    lines = (
        []
        if stopped
        else [
            f"{file} has pibox's ControlMaster block."
            if has_block
            else f"{file} has no ControlMaster block from pibox. To add one, run: pibox ssh-mux --add"
        ]
    )
    lines += [f"{'stopped' if stopped else 'running'}  {master.name} (pid {master.pid})" for master in masters]
    listed = [{"name": master.name, "pid": master.pid, "socket": str(master.socket)} for master in masters]
    text = "\n".join(lines + ([] if masters else ["No shared connection is open."]))
    return Result(printable(text), {"file": str(file), "block": has_block, "masters": listed})
