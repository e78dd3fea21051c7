"""Reads and writes a repository as refs and an index.

They have paths of their own: GIT_FOLDER//refs/HEAD, GIT_FOLDER//refs/refs/heads/main, GIT_FOLDER//refs/stash/COMMIT
and GIT_FOLDER//index/src/main.py. git itself never sees the repository's config, which could name a program, and
writes only to a copy.
"""

from __future__ import annotations

import errno
import os
import re
import shutil
import stat
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from . import files
from .store import GIT_FILE, GIT_HISTORY

TIME_LIMIT, LOCK_WAIT = 600, 2
REFS, INDEX = "//refs", "//index"
STASH, STASH_LOG = "stash/", "logs/refs/stash"
KEPT_TIPS = "refs/pibox/undone/"
OUR_LOCK = 0o400
# These files hold the refs and the index, or exist only while git works.
NOT_FILES = re.compile(
    rf"(?s)HEAD|index|refs|packed-refs|reftable|{STASH_LOG}|sharedindex\..*|.*\.lock|gc\.(pid|log)|fsmonitor--daemon.*"
    r"|objects/(.*/)?\.?tmp[-_].*|lfs/(tmp|incomplete)|logs/refs/pibox"
)
HISTORY = re.compile(r"(?s)(objects|lfs|logs|rr-cache)(/.*)?|(FETCH|ORIG)_HEAD|\w+_EDITMSG|shallow|info/refs")
OF_ONE_WORKTREE = re.compile(r"(?s)/refs/HEAD|/index/.*|[A-Z_]+|(rebase-\w+|sequencer)(/.*)?")
REF_NAME = re.compile(r"HEAD|refs(/[^\0- ~^:?*[\\./][^\0- ~^:?*[\\/]*)+(?<!\.lock)")
REF_VALUE = re.compile(r"[0-9a-f]{40}([0-9a-f]{24})?|ref: refs/\S+")


class GitFailed(OSError):
    def __init__(self, message: str) -> None:
        super().__init__(errno.EIO, f"git failed: {message}")


def role_of(name: str) -> str | None:
    """Takes a path in a git folder. Returns None for one that is not listed as a file."""
    return None if NOT_FILES.fullmatch(name) else GIT_HISTORY if HISTORY.fullmatch(name) else GIT_FILE


def is_remote(ref: str) -> bool:
    return ref.startswith(("refs/remotes/", "refs/prefetch/"))


def common_of(folder: str) -> str:
    """Returns the git folder that has a worktree's objects and branches."""
    above = os.path.dirname(folder)
    return os.path.dirname(above) if os.path.basename(above) == "worktrees" else folder


def tree_of(folder: str) -> str | None:
    """Returns the working tree of a git folder."""
    if os.path.basename(folder) == ".git":
        return os.path.dirname(folder)
    if pointer := files.text_of(f"{folder}/gitdir").strip():
        return os.path.dirname(os.path.normpath(os.path.join(folder, pointer)))
    named = re.search(r"(?m)^\s*worktree = (.*)$", files.text_of(f"{folder}/config"))
    return os.path.normpath(os.path.join(folder, named[1])) if named else None


def folder_of(tree: str) -> str | None:
    """Returns the shared git folder of a working tree, as its `.git` names it."""
    if os.path.isdir(f"{tree}/.git"):
        return os.path.realpath(f"{tree}/.git")
    named = files.text_of(f"{tree}/.git").strip().removeprefix("gitdir: ")
    return common_of(os.path.realpath(os.path.join(tree, named))) if named else None


def _setting(folder: str, name: str) -> str:
    found = re.search(rf"(?im)^\s*{name}\s*=\s*(\w+)", files.text_of(f"{common_of(folder)}/config"))
    return found[1] if found else ""


def _has_reftable(folder: str) -> bool:
    return _setting(folder, "refstorage") == "reftable"


class Git:
    """git, in a temporary repository that has the real one's objects and nothing else of it."""

    def __init__(self, place: str, folder: str = "") -> None:
        self.place = place
        self.variables = {"PATH": os.environ.get("PATH", os.defpath), "HOME": place, "GIT_CONFIG_NOSYSTEM": "1"}
        self.variables |= {"GIT_DIR": f"{place}/.git", "GIT_WORK_TREE": place, "LC_ALL": "C"}
        for name in ("refs", "objects"):
            os.makedirs(f"{place}/.git/{name}")
        config = "[core]\nrepositoryformatversion = 1\n[extensions]\n"
        if folder and os.path.isdir(objects := f"{common_of(folder)}/objects"):
            self.variables["GIT_OBJECT_DIRECTORY"] = objects
            self.put("shallow", files.text_of(f"{common_of(folder)}/shallow"))
        self.put("config", config + ("objectformat = sha256\n" if _setting(folder, "objectformat") == "sha256" else ""))
        self.put("HEAD", "ref: refs/heads/.invalid\n" if folder and _has_reftable(folder) else "ref: refs/heads/main\n")

    def put(self, name: str, text: str) -> None:
        if text:
            with open(f"{self.place}/.git/{name}", "ab") as file:
                file.write(os.fsencode(text))

    def copy(self, folder: str, name: str) -> None:
        with (
            suppress(FileNotFoundError),
            files.opened(f"{folder}/{name}") as source,
            open(f"{self.place}/.git/{name}", "wb") as copy,
        ):
            shutil.copyfileobj(source, copy)

    def attempt(self, *words: str, given: str = "") -> subprocess.CompletedProcess[bytes]:
        try:
            return subprocess.run(
                ["git", *words],
                cwd=self.place,
                env=self.variables,
                input=os.fsencode(given),
                capture_output=True,
                timeout=TIME_LIMIT,
            )
        except (FileNotFoundError, subprocess.TimeoutExpired) as error:
            raise GitFailed(str(error)) from None

    def run(self, *words: str, given: str = "") -> str:
        done = self.attempt(*words, given=given)
        if done.returncode:
            raise GitFailed(done.stderr.decode("utf-8", "replace").strip()[-300:])
        return os.fsdecode(done.stdout)


@contextmanager
def git_for(folder: str = "") -> Iterator[Git]:
    with tempfile.TemporaryDirectory(prefix="pibox-") as place:
        yield Git(os.path.realpath(place), folder)


def ref_files(folder: str) -> list[str]:
    """Returns the files that may hold refs."""
    found = ["HEAD", "packed-refs", STASH_LOG, "reftable/tables.list"]
    for parent, _, names in os.walk(f"{folder}/refs"):
        found += [f"{parent[len(folder) + 1 :]}/{name}" for name in names]
    return sorted(found)


def read_refs(folder: str) -> dict[str, str]:
    if _has_reftable(folder):
        found = _read_reftable(folder)
    else:
        found = {name: value for value, name in re.findall(r"(?m)^(\w+) (.+)$", files.text_of(f"{folder}/packed-refs"))}
        for name in filter(REF_NAME.fullmatch, ref_files(folder)):
            if value := files.text_of(f"{folder}/{name}").strip():
                found[name] = value
    refs = {
        name: value
        for name, value in found.items()
        if REF_NAME.fullmatch(name) and REF_VALUE.fullmatch(value) and not name.startswith(KEPT_TIPS)
    }
    stashed = re.findall(r"(?m)^\w+ ([0-9a-f]+) (.*)$", files.text_of(f"{folder}/{STASH_LOG}"))
    if stashed and "refs/stash" in refs:
        del refs["refs/stash"]
        refs.update({STASH + commit: line for commit, line in stashed})
    return refs


@contextmanager
def _with_reftable(folder: str) -> Iterator[tuple[Git, list[str]]]:
    with git_for(folder) as git:
        git.put("config", "refstorage = reftable\n")
        os.mkdir(f"{git.place}/.git/reftable")
        tables = [name for name in files.text_of(f"{folder}/reftable/tables.list").split() if "/" not in name]
        for name in tables:
            git.copy(folder, f"reftable/{name}")
        git.put("reftable/tables.list", "".join(f"{name}\n" for name in tables))
        yield git, tables


def _read_reftable(folder: str) -> dict[str, str]:
    if not os.path.exists(f"{folder}/HEAD"):
        return {}
    with _with_reftable(folder) as (git, _):
        listed = git.run("for-each-ref", "--format=%(refname) %(objectname) %(symref)")
        branch = os.fsdecode(git.attempt("symbolic-ref", "HEAD").stdout).strip()
        head = f"ref: {branch}" if branch else os.fsdecode(git.attempt("rev-parse", "--verify", "HEAD").stdout).strip()
    rows = (line.split(" ") for line in listed.split("\n")[:-1])
    return {"HEAD": head, **{name: f"ref: {to}" if to else commit for name, commit, to in rows}}


def commit_of_head(head: str | None, refs: Mapping[str, str]) -> str:
    """Returns nothing for a branch that has no commit yet."""
    return refs.get(head[5:], "") if head and head.startswith("ref: ") else head or ""


def write_refs(folder: str, wanted: Mapping[str, str | None], expected: Mapping[str, str | None]) -> dict[str, str]:
    """Returns a reason for each ref that it has left alone."""
    before, left = read_refs(folder), {}
    for name in expected:
        if before.get(name) not in (expected[name], wanted[name]):
            left[name] = "It has changed since the undo began."
    todo = {name: value for name, value in wanted.items() if name not in left and before.get(name) != value}
    if _has_reftable(folder):
        _write_reftable(folder, todo)
        return left
    # A name is freed before it is needed, but the branch that is checked out goes only once HEAD has left it.
    last = [name for name in todo if not todo[name] and before.get("HEAD") == f"ref: {name}"]
    for name in sorted(todo, key=lambda name: (name in last, bool(todo[name]), name == "HEAD")):
        if name in last and "HEAD" in left:
            left[name] = "It is still checked out."
            continue
        try:
            if name.startswith(STASH):
                _write_stash(folder, name.removeprefix(STASH), todo[name])
            else:
                _write_ref(folder, name, before.get(name), todo[name])
        except OSError as error:
            left[name] = f"{error.strerror}."
    return left


def _write_ref(folder: str, name: str, old: str | None, new: str | None) -> None:
    path = f"{folder}/{name}"
    with _locked(path):
        found = files.text_of(path).strip()
        if found not in (old, new) and REF_VALUE.fullmatch(found):
            raise OSError(errno.EAGAIN, "It has changed since the undo began")
        if not new:
            _delete_ref(folder, name)
        else:
            if os.path.isdir(path) and not any(names for _, _, names in os.walk(path)):
                files.remove(path)
            files.replace(path, os.fsencode(f"{new}\n"))
    if name == "HEAD" and new and common_of(folder) == folder:
        with files.parent_of(f"{folder}/refs/heads/any", make=True):  # without `refs`, git sees no repository
            pass
    if old and new and " " not in old + new and (log := files.text_of(f"{folder}/logs/{name}")):
        line = f"{old} {new} pibox <pibox@localhost> {int(time.time())} +0000\tpibox undo\n"
        files.replace(f"{folder}/logs/{name}", os.fsencode(log + line))


def _delete_ref(folder: str, name: str) -> None:
    line = re.compile(rf"(?m)^\w+ {re.escape(name)}\n(\^\w+\n)?")
    if line.search(files.text_of(packed := f"{folder}/packed-refs")):
        with _locked(packed):
            files.replace(packed, os.fsencode(line.sub("", files.text_of(packed))))
    for path in filter(os.path.isfile, (f"{folder}/{name}", f"{folder}/logs/{name}")):
        files.remove(path)


def _write_stash(folder: str, commit: str, line: str | None) -> None:
    with _locked(f"{folder}/refs/stash"):
        entries = dict(re.findall(r"(?m)^\w+ ([0-9a-f]+) (.*)$", files.text_of(f"{folder}/{STASH_LOG}")))
        entries.pop(commit, None)
        entries.update({commit: line} if line else {})
        if not entries:
            _delete_ref(folder, "refs/stash")
            return
        order = sorted(entries, key=lambda each: [*map(int, re.findall(r"> (\d+) ", entries[each])[:1])])
        lines = (f"{old} {new} {entries[new]}\n" for old, new in zip(["0" * len(commit), *order], order))
        files.replace(f"{folder}/{STASH_LOG}", os.fsencode("".join(lines)))
        files.replace(f"{folder}/refs/stash", f"{order[-1]}\n".encode())


def _write_reftable(folder: str, wanted: Mapping[str, str | None]) -> None:
    with _locked(listing := f"{folder}/reftable/tables.list"), _with_reftable(folder) as (git, old_tables):
        git.variables |= {"GIT_COMMITTER_NAME": "pibox", "GIT_COMMITTER_EMAIL": "pibox@localhost"}
        links = {name: value[5:] for name, value in wanted.items() if value and value.startswith("ref: ")}
        lines = (
            f"update {name} {to}\n" if to else f"delete {name}\n" for name, to in wanted.items() if name not in links
        )
        git.run("update-ref", "--no-deref", "-m", "pibox undo", "--stdin", given="".join(lines))
        for name, target in links.items():
            git.run("symbolic-ref", name, target)
        made = f"{git.place}/.git/reftable"
        tables = files.text_of(f"{made}/tables.list").split()
        for name in [*(name for name in tables if name not in old_tables), "tables.list"] if tables else ():
            with files.opened(f"{made}/{name}") as table:
                files.replace(f"{os.path.dirname(listing)}/{name}", table.read())
        for name in set(old_tables) - set(tables):
            files.remove(f"{folder}/reftable/{name}")
    if not os.path.exists(f"{folder}/HEAD"):
        files.replace(f"{folder}/refs/heads", b"this repository uses the reftable format\n")
        files.replace(f"{folder}/HEAD", b"ref: refs/heads/.invalid\n")


@contextmanager
def _with_index(folder: str) -> Iterator[tuple[Git, dict[str, str]]]:
    with git_for(folder) as git:
        for name in ("index", *(name for name in os.listdir(folder) if name.startswith("sharedindex."))):
            git.copy(folder, name)
        try:
            listed = git.run("ls-files", "--stage", "-v", "-z")
        except GitFailed as error:
            if not re.search(r"index file|bad index|index uses", str(error)):
                raise
            os.unlink(f"{git.place}/.git/index")  # it is damaged
            listed = ""
        entries: dict[str, str] = {}
        for line in listed.split("\0")[:-1]:
            entry, _, path = line.partition("\t")
            entries[path] = f"{entries[path]},{entry}" if path in entries else entry
        yield git, entries


def read_index(folder: str) -> dict[str, str]:
    """Returns each path's flag, mode, object and stage. A path with a conflict has several, with commas between."""
    if not os.path.lexists(f"{folder}/index"):
        return {}
    with _with_index(folder) as (_, entries):
        return entries


def write_index(folder: str, wanted: Mapping[str, str | None], expected: Mapping[str, str | None]) -> None:
    """Leaves each entry alone that is not as expected."""
    with _locked(f"{folder}/index"), _with_index(folder) as (git, before):
        todo = {path: value for path, value in wanted.items() if before.get(path) == expected[path]}
        lines = [f"0 {before[path].split()[2]}\t{path}\0" for path in todo if path in before]
        lines += [f"{each[2:]}\t{path}\0" for path, value in todo.items() if value for each in value.split(",")]
        git.run("update-index", "--add", "--no-split-index", "-z", "--index-info", given="".join(lines))
        for option, flags in (("--skip-worktree", "Ss"), ("--assume-unchanged", "hs")):
            if paths := [path for path, value in todo.items() if value and value[0] in flags]:
                git.run("update-index", option, "-z", "--stdin", given="".join(f"{path}\0" for path in paths))
        if todo:
            with open(f"{git.place}/.git/index", "rb") as made:
                files.replace(f"{folder}/index", made.read())


def remove_refs_and_index(folder: str) -> None:
    """For a repository that is being removed as a whole."""
    for name in filter(NOT_FILES.fullmatch, os.listdir(folder)):
        files.remove(f"{folder}/{name}")


@contextmanager
def _locked(path: str) -> Iterator[None]:
    """Takes git's own lock on a file. Ours has a mode that git's never has, so one that a kill has left is known."""
    lock, deadline = f"{path}.lock", time.monotonic() + LOCK_WAIT
    with files.parent_of(lock, make=True) as (folder, name):
        while True:
            with suppress(FileNotFoundError):
                if os.lstat(name, dir_fd=folder).st_mode == stat.S_IFREG | OUR_LOCK:
                    break
            with suppress(FileExistsError):
                os.close(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, OUR_LOCK, dir_fd=folder))
                break
            if time.monotonic() > deadline:
                raise OSError(errno.EBUSY, f"git has it locked. If no git is running, delete {lock}")
            time.sleep(0.02)
        try:
            yield
        finally:
            files.discard(folder, name)


def commits_between(git: Git, tip: str, others: Sequence[str]) -> list[str]:
    """Returns those that `tip` has and the others lack, the newest first."""
    return git.run("rev-list", "--no-merges", tip, *(f"^{each}" for each in others if each), "--").split()


def paths_of(git: Git, commits: Sequence[str]) -> list[str]:
    options = ("--stdin", "--root", "-r", "--name-only", "--no-commit-id", "-z")
    return git.run("diff-tree", *options, given="".join(f"{each}\n" for each in commits)).split("\0")[:-1]


def merged(base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    """Returns None for a conflict, and for binary files."""
    with git_for() as git:
        for name, content in (("base", base), ("ours", ours), ("theirs", theirs)):
            with open(f"{git.place}/{name}", "wb") as file:
                file.write(content)
        done = git.attempt("merge-file", "--stdout", "ours", "base", "theirs")
    return None if done.returncode else done.stdout
