"""What the SSH commands did, as results."""

import difflib
import re
from pathlib import Path

from pibox.cli.render.console import Result, printable
from pibox.commands.ssh.mux import Edit, Master
from pibox.commands.ssh.ssh_access import Authorization


def authorization_result(found: Authorization) -> Result:
    headings = {
        "present": f"{found.file} has:",
        "added": f"Added to {found.file}:",
        "removed": f"Removed the box's key from {found.file}. `pibox recreate` ends any connection that is left.",
        "absent": f"{found.file} does not have this line. --add adds it:"
        if found.line
        else f"{found.file} has no key of this box.",
    }
    grants = _grants(found.line) if found.line else None
    text = "\n".join(filter(None, [headings[found.state], found.line and f"  {found.line}", grants]))
    return Result(
        printable(text), {"file": str(found.file), "state": found.state, "line": found.line, "grants": grants}
    )


def _grants(line: str) -> str:
    destinations = re.findall(r'permitopen="([^"]*)"', line)
    if 'command="false"' not in line or not destinations:
        return "It gives the box a shell on this machine: the agent can then do all that you can."
    return (
        f"It lets the box open connections from this machine to {', '.join(destinations)}, as ProxyJump does, "
        "and run no command here. sshd cannot keep such a key from creating Unix sockets where you may write."
    )


def edit_result(edit: Edit, *, dry_run: bool) -> Result:
    before, after = (content.decode("utf-8", "replace").splitlines() for content in (edit.before, edit.after))
    lines = list(difflib.unified_diff(before, after, str(edit.file), str(edit.file), lineterm="", n=1))
    changed = edit.before != edit.after
    if not changed:
        lines = [f"{edit.file} needs no change."]
    elif not dry_run:
        lines.append(f"Wrote {edit.file}." + (f" The old one is {edit.backup}" if edit.backup else ""))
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
        else [f"{file} has pibox's block." if has_block else f"{file} has no block of pibox's. --add adds it."]
    )
    lines += [f"{'stopped' if stopped else 'running'}  {master.name} (pid {master.pid})" for master in masters]
    listed = [{"name": master.name, "pid": master.pid, "socket": str(master.socket)} for master in masters]
    text = "\n".join(lines + ([] if masters else ["No master is running."]))
    return Result(printable(text), {"file": str(file), "block": has_block, "masters": listed})
