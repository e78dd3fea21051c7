"""Packs a folder source into an archive that depends only on names, contents and the execute bit."""

import hashlib
import io
import os
import re
import stat
import tarfile
from collections.abc import Iterator
from itertools import filterfalse
from pathlib import Path

from pibox.core.errors import BadInput
from pibox_ssh.host_files import is_private_key

SIZE_LIMIT = 512 * 2**20
# Secrets, files that an install recreates, and files that differ between two checkouts.
LEFT_OUT = re.compile(
    r"\.git|\.npmrc|\.env(\..*)?|node_modules|\.venv|__pycache__|\.DS_Store|Thumbs\.db|pibox\.(toml|local\.toml|lock)"
)
NATIVE_LINK = re.compile(r"/pibox/native[^/]*/current/")  # made in ~/.pi/agent, which may hold a source


def _members(folder: Path) -> Iterator[tuple[tarfile.TarInfo, bytes]]:
    """Yields the files to pack. Symlinks stay links, so they cannot bring another file into the image."""
    if folder.is_file():
        member, content = tarfile.TarInfo(f"package/{folder.name}"), folder.read_bytes()
        member.size = len(content)
        yield member, content
        return
    total = 0
    for parent, folders, files, descriptor in os.fwalk(folder):
        folders[:] = sorted(filterfalse(LEFT_OUT.fullmatch, folders))
        for name in sorted(filterfalse(LEFT_OUT.fullmatch, folders + files)):
            found = os.lstat(name, dir_fd=descriptor)
            member = tarfile.TarInfo(str("package" / Path(parent, name).relative_to(folder)))
            if stat.S_ISLNK(found.st_mode):
                member.type, member.linkname = tarfile.SYMTYPE, os.readlink(name, dir_fd=descriptor)
                if not NATIVE_LINK.search(member.linkname):
                    yield member, b""
            elif stat.S_ISREG(found.st_mode):
                if (total := total + found.st_size) > SIZE_LIMIT:
                    message = f"{folder} is over the limit of 512 MiB for a folder source. Nothing was changed."
                    raise BadInput("config", message, "Name the package's own folder as its source.")
                with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=descriptor), "rb") as file:
                    content = file.read()
                member.size, member.mode = len(content), 0o755 if found.st_mode & stat.S_IXUSR else 0o644
                yield member, content


def archive(folder: Path) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for member, content in _members(folder):
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def secret_in(folder: Path) -> str | None:
    """Returns the name of a login or private key in the folder, if it has one."""
    for member, content in _members(folder):
        is_pis_login = member.name.endswith("/auth.json") and re.search(rb'"(api_key|oauth)"', content)
        if is_pis_login or is_private_key(content):
            return member.name.removeprefix("package/")
    return None


def digest(archived: bytes) -> str:
    """Hashes the archive's members. Its bytes could differ between Python versions."""
    total = hashlib.sha256()
    with tarfile.open(fileobj=io.BytesIO(archived)) as tar:
        for member in tar:
            total.update(os.fsencode(f"{member.name}\0{member.mode:o}\0{member.linkname}\0{member.size}\0"))
            total.update(archived[member.offset_data : member.offset_data + member.size])
    return f"sha256:{total.hexdigest()}"


def tar_of(files: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()
