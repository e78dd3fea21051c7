"""Copies of another pi's files, for a config to refer to once that pi's folder is gone. None overwrites a file."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from pibox.core.files import write_atomically
from pibox.core.nesting import DEPTH_LIMIT
from pibox.project.config.secrets import holds_key
from pibox.project.lock.folder import LEFT_OUT, NATIVE_LINK
from pibox_entry.transfer.old_pi import OldPi
from pibox_ssh.host_files import is_private_key

SIZE_LIMIT, COUNT_LIMIT = 64 * 2**20, 20_000
LOGIN = re.compile(rb'"refresh(_token|Token)?"\s*:\s*"|"type"\s*:\s*"(api_key|oauth)"')


class Copy(NamedTuple):
    content: bytes
    is_program: bool = False

    @property
    def holds_secret(self) -> bool:
        is_login = self.content.lstrip().startswith(b"{") and LOGIN.search(self.content)
        return bool(is_login) or is_private_key(self.content) or holds_key(self.content)

    def is_at(self, path: Path) -> bool:
        return path.is_file() and path.stat().st_size == len(self.content) and path.read_bytes() == self.content


Copies = dict[Path, Copy]


def read_tree(top: Path, old: OldPi) -> Copies:
    """Reads a file or a folder, and follows links. The keys are relative to `top`. Raises ValueError past a limit."""
    found, room = Copies(), SIZE_LIMIT
    for path in _files(top, old, ()):
        if (room := room - path.stat().st_size) < 0 or len(found) >= COUNT_LIMIT:
            raise ValueError("is over the limit of 64 MiB or 20,000 files for a copy")
        found[path.relative_to(top)] = Copy(path.read_bytes(), bool(path.stat().st_mode & 0o100))
    return found


def _files(path: Path, old: OldPi, above: tuple[str, ...]) -> Iterator[Path]:
    real = os.path.realpath(path)
    is_pibox_link = path.is_symlink() and NATIVE_LINK.search(os.readlink(path))
    if is_pibox_link or real in above or not old.may_read(real) or not os.access(real, os.R_OK):
        return
    if len(above) > DEPTH_LIMIT:
        raise ValueError(f"is over the limit of {DEPTH_LIMIT} levels of folders")
    if path.is_file():
        yield path
    elif path.is_dir():
        for name in sorted(name for name in os.listdir(path) if not LEFT_OUT.fullmatch(name)):
            yield from _files(path / name, old, (*above, real))


def folder_for(copies: Copies, wanted: Path) -> Path:
    """Returns `wanted` if it is free, or holds only some of these files already. Otherwise it takes another name."""
    while os.path.lexists(wanted):
        there = [path for path in wanted.rglob("*") if path.is_symlink() or not path.is_dir()]
        is_plain = wanted.is_dir() and not any(path.is_symlink() for path in (wanted, *there))
        if is_plain and all((copy := copies.get(path.relative_to(wanted))) and copy.is_at(path) for path in there):
            break
        wanted = wanted.with_name(f"{wanted.name}-2")
    return wanted


@contextmanager
def saved(copies: Copies) -> Iterator[list[Path]]:
    """Writes the files that do not exist yet, and yields them. They are deleted again if the block fails."""
    new = [path for path in copies if not os.path.lexists(path)]
    folders = {folder for path in new for folder in path.parents if not folder.exists()}
    try:
        for path in new:
            write_atomically(path, copies[path].content, 0o777 if copies[path].is_program else 0o666)
        yield new
    except BaseException:
        for path in [*new, *sorted(folders, reverse=True)]:
            with suppress(OSError):
                path.rmdir() if path in folders else path.unlink()
        raise
