"""Disks that take several spellings for one name, as a Mac's does. A mount covers only one spelling."""

import unicodedata

from pibox import machine
from pibox.errors import StepFailed
from pibox.workspace import Workspace

# Takes pairs of paths, and prints the number of the first pair that leads to one file.
FIRST_SAME = """
cd "$1" && shift || exit 0
pair=0
while [ $# -gt 0 ]; do
    if [ ! -L "./$2" ] && [ "./$1" -ef "./$2" ]; then echo $pair; exit; fi
    pair=$((pair + 1))
    shift 2
done
"""


def other_spellings(path: str) -> list[str]:
    """Returns the path with one of its names in the other letter case, or in another Unicode form."""
    names, found = path.split("/"), []
    for index, name in enumerate(names):
        others = (name.swapcase(), unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
        found += ["/".join([*names[:index], other, *names[index + 1 :]]) for other in others if other != name]
    return found


def first_alias(workspace: Workspace, paths: list[str]) -> tuple[str, str] | None:
    """Returns one of these workspace paths that the disk also finds under another spelling, with that spelling."""
    if not (pairs := [(path, other) for path in paths for other in other_spellings(path)]):
        return None
    words = [word for pair in pairs for word in pair]
    done = machine.current().run(["sh", "-c", FIRST_SAME, "sh", str(workspace.folder), *words], timeout=60)
    if done.returncode:
        raise StepFailed("os", f"Could not check whether the disk of {workspace.folder} ignores letter case.")
    return pairs[int(done.stdout)] if done.stdout.strip() else None
