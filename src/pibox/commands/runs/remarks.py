"""What a run's receipt points out: what its branch lacks, and the changes that weaken its checks."""

import posixpath
import re
import shlex
from collections.abc import Sequence

from pibox.commands.runs.records import LeftBehind, Work
from pibox.targets.repository import Changed

WHY = {
    "ignored": "git ignores it.",
    "filter": "It needs a git filter that the box lacks.",
    "nested": "It is a repository of its own.",
}
TESTS = re.compile(r"(^|/)((tests?|specs?|__tests__)/|test_[^/]*$)|[._](test|spec)\.\w+$|Tests?\.\w+$")
# The file that says what such a command does.
RECIPES = {
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), "package.json"),
    **{"make": "Makefile", "just": "justfile", "tox": "tox.ini", "nox": "noxfile.py", "pytest": "conftest.py"},
}


def left_behind(work: Work, clone: str | None) -> list[LeftBehind]:
    """`clone` is the volume that still has the run's files."""
    git, found = ["git", "-C", work.path] if work.path else ["git"], []
    for each in work.left_files:
        keep = f"It is too large to bring back{f' from the volume {clone}' if clone else ''}."
        if each.is_kept and work.left_commit:
            keep = _to_keep(*git, "restore", f"--source={work.left_commit[:12]}", "--", each.path)
        found.append(LeftBehind(what=posixpath.join(work.path, each.path), why=f"{WHY[each.why]} {keep}"))
    for name, commit in work.others.items():
        what, why, command = _other(name)
        where = f" in {work.path}" if work.path else ""
        found.append(LeftBehind(what=what + where, why=f"{why} {_to_keep(*git, *command, commit[:12])}"))
    return found


def _other(name: str) -> tuple[str, str, list[str]]:
    short, kind = name.split("/", 2)[-1], name.partition(" ")[0]
    if name.startswith("refs/heads/"):
        return f"the branch {short}", "It has commits that the result lacks.", ["branch", "--", short]
    if name.startswith("refs/tags/"):
        return f"the tag {short}", "A run makes no tag in your repository.", ["tag", "--", short]
    if kind in ("stash", "refs/stash"):
        return "a stash", "The agent did not apply it.", ["stash", "store"]
    if kind == "unfinished":
        return "the unfinished merge or rebase", "Its files may have conflict markers.", ["branch", "NAME"]
    return "a commit on no branch", "The agent made it on a detached HEAD.", ["branch", "NAME"]


def _to_keep(*command: str) -> str:
    return f"To keep it, run: {shlex.join(command)}"


def about_checks(changes: Sequence[Changed], checks: Sequence[str]) -> list[str]:
    notes = []
    for check in checks:
        words = {posixpath.normpath(word) for word in re.findall(r"[^\s'\"=:;|&<>()]+", check)}
        words |= {RECIPES[word] for word in words & RECIPES.keys()}
        suspects = (each for each in changes if each.change != "added" or each.path in RECIPES.values())
        if named := [each.path for each in suspects if each.path in words]:
            notes.append(f"The branch changes {_some(named)}, which the check `{check}` uses.")
    if deleted := [each.path for each in changes if each.change == "removed" and TESTS.search(each.path)]:
        notes.append(f"The branch deletes or moves tests: {_some(deleted)}.")
    return notes


def _some(paths: list[str]) -> str:
    return ", ".join(paths[:3]) + (f" and {len(paths) - 3:,} more" if paths[3:] else "")
