"""Finds the files that git ignores and that hold a key, so that the box does not get them."""

import os
import re
from collections.abc import Iterator
from itertools import islice

from pibox.core.errors import BadInput
from pibox.core.files import read_limited
from pibox.features.projects.detection.files import ProjectFiles
from pibox.features.projects.detection.findings import HIDE, Findings, Unusable, one_line
from pibox.project.config.values import holds_key, looks_secret
from pibox.targets.box import git, mounts
from pibox_entry.guard.names import spellings_of
from pibox_entry.snapshots.scope import REBUILDABLE

FILE_LIMIT, FOLDER_LIMIT, HIDDEN_LIMIT = 5000, 100, 30
BUILT = {*REBUILDABLE, "build", "dist", "out", "vendor", "coverage", "site-packages"} - {"env"}
# Files of NAME=VALUE lines, in which the name tells too. In code, only the shape of a real key counts.
SETTINGS_FILE = re.compile(r"\.env(rc)?([.-].*)?|.*\.(env|tfvars)|\.dev\.vars|\.(npm|pypi)rc|credentials")
ASSIGNMENT = re.compile(r"""(?m)^[ \t]*(?:export[ \t]+)?([^\s#;=]+)[ \t]*=[ \t]*["']?([^\s"'#$][^\r\n"']*)""")
PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY-----(\s|\\n)+[\w+/:-]{8}")


def read(files: ProjectFiles, found: Findings) -> None:
    private = [folder for each in found.installs for folder in each.folders] + files.project.config.box.private
    covered = tuple(f"{path}/" for path in (*private, *files.project.hidden))
    candidates = (path for path in _ignored_files(files) if not f"{path}/".startswith(covered))
    with_keys = (path for path in islice(candidates, FILE_LIMIT) if _has_a_key(files, path))
    for number, path in enumerate(islice(with_keys, HIDDEN_LIMIT + 1)):
        with found.trying(one_line(path), ""):
            if number == HIDDEN_LIMIT:
                raise Unusable(
                    f"It holds a key too, but init hides at most {HIDDEN_LIMIT} files. Add their folders to box.hide."
                )
            place = f"{files.root}/{path}"
            if spellings_of(os.path.basename(path)) is None and mounts.aliases(
                files.project.workspace.machine, str(files.root), [place]
            ):
                raise Unusable(
                    "It holds a key that the agent can read, because this disk finds the file under too many "
                    "spellings to hide. Move it out of the project, or into a folder that you add to box.hide."
                )
            found.set(one_line(path), HIDE, path)


def _ignored_files(files: ProjectFiles) -> Iterator[str]:
    """Yields the single files first. A folder is looked into only if it is small, and not something that was built."""
    ignored = git.ignored(files.project.workspace)
    yield from (path for path in ignored if not path.endswith("/"))
    for folder in (path.rstrip("/") for path in ignored if path.endswith("/")):
        inside = list(islice(_files_in(files, folder), FOLDER_LIMIT + 1))
        yield from (path for path in inside if len(inside) <= FOLDER_LIMIT and path not in ignored)


def _files_in(files: ProjectFiles, folder: str) -> Iterator[str]:
    for parent, folders, names in os.walk(files.root / folder) if os.path.basename(folder) not in BUILT else ():
        folders[:] = sorted({*folders} - BUILT - {".git"})
        yield from (os.path.relpath(f"{parent}/{name}", files.root) for name in sorted(names))


def _has_a_key(files: ProjectFiles, path: str) -> bool:
    file = files.root / path
    try:
        content = b"" if file.is_symlink() else read_limited(file, 1, "config") or b""
    except (BadInput, OSError):  # too large for a file of keys, or the box cannot read it either
        return False
    content = content.replace(b"\0", b"")  # so UTF-16 is read too
    if holds_key(content) or PRIVATE_KEY.search(content):
        return True
    lines = content.decode("ascii", "ignore").replace("\r", "\n") if SETTINGS_FILE.fullmatch(file.name) else ""
    return any(looks_secret(name, value) for name, value in ASSIGNMENT.findall(lines))
