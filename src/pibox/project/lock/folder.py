"""Packs a folder source into an archive that depends only on names, contents and the execute bit."""

import hashlib
import io
import os
import re
import stat
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from pibox.core.errors import BadInput, StepFailed
from pibox.core.files import open_real
from pibox.core.inputs import DEPTH_LIMIT
from pibox_ssh.host_files import is_private_key

SIZE_LIMIT = 512 * 2**20
COUNT_LIMIT = 100_000
BLOCK = 2**20
# Secrets, files that an install recreates, and files that differ between two checkouts.
LEFT_OUT = re.compile(
    r"\.git|\.npmrc|\.env(\..*)?|node_modules|\.venv|__pycache__|\.DS_Store|Thumbs\.db|pibox\.(toml|local\.toml|lock)"
)
NATIVE_LINK = re.compile(r"/pibox/native[^/]*/current/")  # made in ~/.pi/agent, which may hold a source


Member = tuple[tarfile.TarInfo, IO[bytes]]  # the file is open until the next member is taken


class FileFilter(NamedTuple):
    """Which files of a folder are packed, and what their names in the archive start with."""

    prefix: str
    leaves_out: Callable[[Path], bool]


PACKAGE = FileFilter("package", lambda path: bool(LEFT_OUT.fullmatch(path.name)))


def files_in(folder: Path, selection: FileFilter = PACKAGE) -> Iterator[tuple[Path, os.stat_result, int]]:
    """Yields what is not left out: each path, what it is, and the descriptor of its folder.

    `folder` is a real path. Links are not followed.
    """
    count = 0
    for parent, folders, files, descriptor in _walk(folder):
        kept = [name for name in sorted(folders + files) if not selection.leaves_out(parent / name)]
        folders[:] = sorted(set(folders) & set(kept))
        if (count := count + len(folders) + len(files)) > COUNT_LIMIT:
            raise _too_large(folder, f"{COUNT_LIMIT:,} files")
        if len(parent.parts) - len(folder.parts) > DEPTH_LIMIT:
            raise _too_large(folder, f"{DEPTH_LIMIT} levels of folders")
        for name in kept:
            yield parent / name, os.lstat(name, dir_fd=descriptor), descriptor


def _walk(folder: Path) -> Iterator[tuple[Path, list[str], list[str], int]]:
    top = open_real(folder)
    try:
        for parent, folders, files, descriptor in os.fwalk(dir_fd=top):
            yield folder / parent, folders, files, descriptor
    finally:
        os.close(top)


def _members(folder: Path, selection: FileFilter = PACKAGE) -> Iterator[Member]:
    """Yields the files to pack. Symlinks stay links, so they cannot bring another file into the image."""
    if folder.is_file():
        member = tarfile.TarInfo(f"package/{folder.name}")
        member.size = _within_limit(folder, folder.stat().st_size)
        with open(open_real(folder), "rb") as file:
            yield member, file
        return
    total = 0
    for path, found, descriptor in files_in(folder, selection):
        member = tarfile.TarInfo(str(selection.prefix / path.relative_to(folder)))
        if stat.S_ISLNK(found.st_mode):
            member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path.name, dir_fd=descriptor)
            if not NATIVE_LINK.search(member.linkname):
                yield member, io.BytesIO()
        elif stat.S_ISREG(found.st_mode):
            total = _within_limit(folder, total + found.st_size)
            member.size, member.mode = found.st_size, 0o755 if found.st_mode & stat.S_IXUSR else 0o644
            with open(os.open(path.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=descriptor), "rb") as file:
                yield member, file


def _within_limit(folder: Path, size: int) -> int:
    if size > SIZE_LIMIT:
        raise _too_large(folder, "512 MiB")
    return size


def _too_large(folder: Path, limit: str) -> BadInput:
    message = f"{folder} is over the limit of {limit} for a source."
    return BadInput("config", message, "Name a smaller folder, with only the files that are needed.", unchanged=True)


def digest(folder: Path, selection: FileFilter = PACKAGE) -> str:
    """Hashes the members, and not an archive, whose bytes could differ between Python versions."""
    return _hashed(folder, selection, lambda _: None)


def archive(folder: Path, selection: FileFilter = PACKAGE) -> tuple[IO[bytes], str]:
    """Returns a temporary tar file, and the digest of the very bytes that went into it."""
    file = tempfile.TemporaryFile()  # noqa: SIM115
    packed_digest = _hashed(folder, selection, file.write)
    file.write(bytes(tarfile.RECORDSIZE))
    return file, packed_digest


def _hashed(folder: Path, selection: FileFilter, write_tar: Callable[[bytes], object]) -> str:
    total = hashlib.sha256()
    for member, file in _members(folder, selection):
        total.update(os.fsencode(f"{member.name}\0{member.mode:o}\0{member.linkname}\0{member.size}\0"))
        write_tar(member.tobuf(tarfile.GNU_FORMAT))
        for offset in range(0, member.size, BLOCK):
            if len(block := file.read(wanted := min(BLOCK, member.size - offset)) or b"") < wanted:
                raise StepFailed("source-changed", f"{folder} changed while it was being read.", "Run this again.")
            total.update(block)
            write_tar(block)
        write_tar(bytes(-member.size % tarfile.BLOCKSIZE))
    return f"sha256:{total.hexdigest()}"


def secret_in(folder: Path) -> str | None:
    """Returns the name of a login or private key in the folder, if it has one."""
    for member, file in _members(folder.resolve()):
        while lines := file.read(BLOCK) + file.readline(BLOCK):
            is_pis_login = member.name.endswith("/auth.json") and re.search(rb'"(api_key|oauth)"', lines)
            if is_pis_login or is_private_key(lines):
                return member.name.removeprefix("package/")
    return None
