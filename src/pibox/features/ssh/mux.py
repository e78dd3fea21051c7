"""`ssh-mux`: makes ssh on this machine reuse its connections."""

import difflib
import os
import re
import stat
import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from pibox.core import process
from pibox.core.errors import BadInput, StepFailed
from pibox.core.files import write_atomically
from pibox.system.console import Result, printable
from pibox_ssh.control import control_lines, room
from pibox_ssh.host_files import HostFiles
from pibox_ssh.includes import MUX_BEGIN, MUX_END, Gathered
from pibox_ssh.parse import aliases, encode, lines_of
from pibox_ssh.spec import Spec
from pibox_ssh.validate import ssh_error

DIGEST = 8  # the fewest bytes that an alias needs in a socket's name
_BLOCK = re.compile(rf"(?ms)^{MUX_BEGIN}\r?\n.*?^{MUX_END}[ \t]*(?:\r?\n|\Z)".encode())


def read_user_file(file: Path) -> bytes:
    return file.read_bytes() if file.exists() else b""


def replace_user_file(file: Path, content: bytes) -> None:
    real = file.resolve()
    real.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    mode = real.stat().st_mode & 0o777 if real.exists() else 0o600
    write_atomically(real, content)
    real.chmod(mode)


@dataclass(frozen=True)
class SshConfigEdit:
    file: Path
    before: bytes
    after: bytes
    backup: Path | None = None


@dataclass(frozen=True)
class Master:
    socket: Path
    name: str
    pid: int


def sockets_folder(file: Path) -> Path:
    beside = file.parent / "cm"
    return beside if room(str(beside)) >= DIGEST else Path(f"/var/tmp/pibox-cm-{os.getuid()}")  # a reboot clears /tmp


def has_block(file: Path) -> bool:
    return _BLOCK.search(read_user_file(file)) is not None


def edit(file: Path, persist: str | None, *, dry_run: bool) -> SshConfigEdit:
    """Adds the block. If `persist` is None, it removes the block."""
    before = read_user_file(file)
    after = _without_block(before, file)
    if persist:
        after = _with_block(after, file, persist)
    if after == before:
        return SshConfigEdit(file, before, after)
    _validate(file, after)
    if dry_run:
        return SshConfigEdit(file, before, after)
    if persist:
        _make_private(sockets_folder(file))
    backup = file.with_name(f"{file.name}.pibox-{datetime.now(UTC):%Y%m%dT%H%M%S.%f}") if before else None
    if backup:
        write_atomically(backup, before)
    replace_user_file(file, after)
    return SshConfigEdit(file, before, after, backup)


def _without_block(content: bytes, file: Path) -> bytes:
    def replacement(block: re.Match[bytes]) -> bytes:
        # Options that the user added below the block were for every host, and must not join the Host above it.
        following = next((line for line in lines_of(content[block.end() :], "") if line.keyword), None)
        return b"Host *\n" if following and not following.opens_block else b""

    rest = _BLOCK.sub(replacement, content)
    if MUX_BEGIN.encode() in rest or MUX_END.encode() in rest:
        message = f"{file} has only one of the two lines that mark pibox's block."
        raise BadInput("ssh-config", message, "Remove what is left of the block by hand.", unchanged=True)
    return rest


def _with_block(content: bytes, file: Path, persist: str) -> bytes:
    """Puts the block last, so that the user's own settings for a host win."""
    spec = Spec(dir=str(file.parent), home=str(Path.home()), include=(str(file),))
    names = aliases(Gathered(HostFiles(spec, [("", "")])).lines)
    block = encode([MUX_BEGIN, *control_lines(str(sockets_folder(file)), names, persist), MUX_END])
    block = (b"" if content.endswith(b"\n") or not content else b"\n") + block
    return content + (block.replace(b"\n", b"\r\n") if b"\r\n" in content else block)


def _validate(file: Path, content: bytes) -> None:
    with tempfile.NamedTemporaryFile(prefix="pibox-ssh-config-") as draft:
        draft.write(content)
        draft.flush()
        if output := ssh_error(draft.name):
            message = f"ssh would reject the new {file}, so it was not written: {output.replace(draft.name, str(file))}"
            raise StepFailed("ssh-config", message, "Correct that line, and run this again.")


def _make_private(folder: Path) -> None:
    """Closes the folder to other users, because anyone who can open a control socket is logged in."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid():
        raise StepFailed("ssh-config", f"{folder} is not a folder that you own.", "Remove it.", unchanged=True)
    folder.chmod(0o700)


def masters(file: Path) -> list[Master]:
    folder = sockets_folder(file)
    sockets = sorted(path for path in folder.iterdir() if path.is_socket()) if folder.is_dir() else []
    answers = {socket: re.search(r"pid=(\d+)", _ask(socket, "check")) for socket in sockets}
    return [
        Master(path, path.name.partition("-")[2] or path.name, int(alive[1]))
        for path, alive in answers.items()
        if alive
    ]


def stop(file: Path, name: str) -> list[Master]:
    """Closes shared connections. Commands that are running on them finish first."""
    running = masters(file)
    chosen = [master for master in running if name in ("all", master.name)]
    if not chosen and name != "all":
        known = ", ".join(master.name for master in running) or "none"
        raise BadInput("usage", f"There is no shared connection to {name}.", f"Open connections: {known}")
    for master in chosen:
        _ask(master.socket, "stop")
    return chosen


def _ask(socket: Path, request: str) -> str:
    command = ["ssh", "-F", os.devnull, "-S", str(socket).replace("%", "%%"), "-O", request, "any"]
    return process.run(command, timeout=30, check=False).stderr_tail


def grants_of(line: str) -> str:
    destinations = re.findall(r'permitopen="([^"]*)"', line)
    if 'command="false"' not in line or not destinations:
        return "This line gives the box a shell on this machine, so the agent can do anything that you can."
    return (
        f"This line lets the box jump through this machine to {', '.join(destinations)}, as ProxyJump does. "
        "The box can run no command here, but it can create Unix sockets in the folders that you can write."
    )


def edit_result(edit: SshConfigEdit, *, dry_run: bool) -> Result:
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
