"""Turns what the agent has left in the clone into commits, and finds what those lack."""

from __future__ import annotations

import glob
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from ..protocol import EntryError
from ..snapshots.scope import REBUILDABLE, outermost
from .clone import Git, Source, as_items, digest_of, earlier_work, git_of, ignore_rule, sources_of
from .folder import RunFolder

Work = dict[str, Any]  # as `Work` in the host's records.py
OTHERS_LIMIT, PATH_LIMIT = 20, 50
LEFT_BYTES = 50 * 2**20  # that come back beside the branch, unless the task has more room
BYTES_FOR_A_FILE = LEFT_BYTES // 2000  # so that room also limits the number of files
MORE_PATHS = "."  # stands for those past PATH_LIMIT
RESULT = "refs/pibox/result"
SUBJECT_WIDTH = 72
UNFINISHED = {"rebase-merge": "rebase", "rebase-apply": "rebase", "MERGE_HEAD": "merge"}
UNFINISHED |= {"CHERRY_PICK_HEAD": "cherry-pick", "REVERT_HEAD": "revert"}
SQUASHED = "The agent had committed files whose git filter the box lacks. So the branch has its work as one commit."


def commit_the_rest(clone: str, run: RunFolder, *, is_draft: bool = False, room: int = 0) -> Work:
    """If the agent has destroyed the repository, its files still count. A draft changes neither HEAD nor the index."""
    top, *submodules = sources_of(run)
    modules = []
    for source in reversed(submodules):
        with suppress(EntryError, OSError):  # the agent may have removed it
            modules.append({**_Tree(git_of(clone, source), source, run).finish(is_draft), "path": source.path})
    with suppress(EntryError, OSError):
        return {**_Tree(Git(clone), top, run, room).finish(is_draft), "modules": modules}
    shutil.rmtree(_spare(run), ignore_errors=True)
    tree = _Tree(Git(clone, _spare(run)), top, run, room)
    tree.git.initialize(top.commit, [*run.task.ignored, *tree.before.get("ignored", ())])
    return {**tree.commit_files(), "is_files_only": True, "modules": modules}


def why_unfinished(work: Work) -> str:
    return " ".join(each["unfinished"] for each in (work, *work["modules"]) if each.get("unfinished"))


def parcels(clone: str, run: RunFolder, work: Work) -> Iterator[tuple[str, str, str]]:
    """Yields the kind, the repository's path and the file, for whatever the user's repositories lack."""
    sources = {source.path: source for source in sources_of(run)}
    for number, each in enumerate([{**work, "path": ""}, *work.get("modules", ())]):
        git = Git(clone, _spare(run)) if each["is_files_only"] else git_of(clone, sources[each["path"]])
        known = [] if each["is_files_only"] else [f"^{sources[each['path']].commit}"]
        commits = filter(None, [each["tip"], each.get("left_commit"), *each.get("others", {}).values()])
        tips = {f"{RESULT}-{index}": commit for index, commit in enumerate(commits)}
        if not git("rev-list", "--max-count=1", *tips.values(), *known):
            continue
        with suppress(FileNotFoundError):
            os.unlink(f"{run.path}/{number}.bundle.lock")
        git("update-ref", "--stdin", given="".join(f"update {ref} {commit}\n" for ref, commit in tips.items()))
        git("bundle", "create", "--quiet", f"{run.path}/{number}.bundle", *tips, *known)
        yield "bundle", each["path"], f"{run.path}/{number}.bundle"
        for file in glob.glob(f"{glob.escape(git.folder)}/lfs/objects/*/*/*"):
            if os.lstat(file).st_mtime:  # the user's own have none
                yield "lfs", each["path"], file


def _spare(run: RunFolder) -> str:
    return f"{run.path}/spare.git"


class _Tree:
    """The working tree of one repository."""

    def __init__(self, git: Git, source: Source, run: RunFolder, room: int = 0) -> None:
        self.room = max(room, LEFT_BYTES)
        self.file_limit = self.room // BYTES_FOR_A_FILE
        self.git, self.source, self.task, self.base = git, source, run.task, source.commit
        self.began = run.baseline().get("time", float("inf"))
        self.before = run.baseline().get("repositories", {}).get(source.path, {})
        self.notes: list[str] = []
        self.left: dict[str, str] = {}  # why each path is not on the branch

    def finish(self, is_draft: bool) -> Work:
        git = self.git
        git("cat-file", "-e", self.base)
        if is_draft:
            git.index = shutil.copy2(f"{git.folder}/index", f"{git.folder}/index-of-a-draft")
        with suppress(FileNotFoundError):  # of a git that was ended along with the agent
            os.unlink(f"{git.index}.lock")
        head = git.attempt("rev-parse", "--verify", "HEAD^{commit}") or self.base
        work = self._unfinished(head) or self._commit(head)
        if not is_draft:
            git.attempt("update-ref", "HEAD", work["tip"])  # so that the repository above finds it
        git("rev-list", "--quiet", "--objects", "--missing=allow-promisor", work["tip"], f"^{self.base}")
        others = {**work.get("others", {}), **self._others(work["tip"], {head} if SQUASHED in self.notes else set())}
        return {**work, **self._left_files(work["tip"]), "others": others, "notes": self.notes, "is_files_only": False}

    def commit_files(self) -> Work:
        self._add_all()
        self._hold_back(self._filtered(self.git.items("ls-files")))
        tip = self._commit_tree(self.git("write-tree"), None)
        return {"tip": tip, **self._left_files(tip), "notes": self.notes}

    def _unfinished(self, head: str) -> Work | None:
        """The branch then stays where it was before, and the files as they are come back beside it."""
        git = self.git
        operation = next((what for name, what in UNFINISHED.items() if os.path.exists(f"{git.folder}/{name}")), "")
        conflicts = [*dict.fromkeys(line.partition("\t")[2] for line in git.items("ls-files", "--unmerged"))]
        if not (operation or conflicts):
            return None
        originals = (git.attempt("rev-parse", "--verify", f"rebase-{kind}/orig-head") for kind in ("merge", "apply"))
        tip = next(filter(None, originals), head)
        self._add_all()
        self._hold_back(self._newly_filtered(), self.base)
        where = f", with a conflict in {self._some(conflicts)}" if conflicts else ""
        return {
            "tip": tip,
            "unfinished": f"The agent left a {operation or 'merge'} unfinished{where}.",
            "others": {"unfinished": self._commit_tree(git("write-tree"), head)},
        }

    def _commit(self, head: str) -> Work:
        git = self.git
        edited = [path for path, digest in self.before.get("changed", {}).items() if digest_of(git, path) != digest]
        if edited:
            git.attempt("update-index", "--no-assume-unchanged", "--", *edited)
        self._add_all()
        self._hold_back(self._newly_filtered(), self.base)
        if head != self.base and self._has_committed_filtered(head):
            self.notes.append(SQUASHED)
            head = self.base
        tree, tip = git("write-tree"), head
        if tree != git("rev-parse", f"{head}^{{tree}}"):
            tip = self._commit_tree(tree, head)
        marked = self._with_markers(tip) if tip != self.base else []
        return {"tip": tip, "unfinished": f"The branch has conflict markers in {self._some(marked)}." if marked else ""}

    def _add_all(self) -> None:
        """git would take a repository inside this one for a submodule that nobody can fetch."""
        if self.task.sources and not self.before:  # the agent has not begun, so nothing is its work
            return
        listed = self.git.attempt("config", "-z", "--file=.gitmodules", "--get-regexp", r"\.path$").split("\0")
        submodules = {f"{each.partition(chr(10))[2]}/" for each in listed}
        new = self.git.items("ls-files", "--others", "--exclude-standard")
        nested = [path for path in new if path.endswith("/") and path not in submodules]
        self.left |= dict.fromkeys(nested, "nested")
        self.git.append("info/exclude", [*map(ignore_rule, nested)])
        try:
            self.git("add", "--all", "--ignore-errors")
        except EntryError as error:
            if "fatal" in str(error) and "adding files failed" not in str(error):
                raise
            self.notes.append(f"Some files could not be committed. {error}")

    def _filtered(self, paths: Sequence[str]) -> list[str]:
        """Returns those that the user's git would pass through a program, such as git-crypt, that the box lacks."""
        found = self.git.items("check-attr", "--stdin", "filter", given=paths) if paths else []
        return [path for path, name in zip(found[::3], found[2::3]) if name not in ("unspecified", "unset", "lfs")]

    def _with_new_content(self, raw: list[str]) -> list[str]:
        """Takes git's raw listing of changes. A file that has only been moved is still as the filter made it."""
        changes = [(path, details.split()[3]) for details, path in zip(raw[::2], raw[1::2])]
        if not (filtered := {*self._filtered([path for path, _ in changes])}):
            return []
        known = {line.split()[2] for line in self.git.items("ls-tree", "-r", self.base)}
        return sorted({path for path, blob in changes if path in filtered and blob not in known})

    def _newly_filtered(self) -> list[str]:
        return self._with_new_content(self.git.items("diff-index", "--cached", "--diff-filter=d", self.base))

    def _has_committed_filtered(self, head: str) -> bool:
        options = ("--raw", "--format=", "--no-abbrev", "--no-renames", "--diff-filter=d", "-m", "--root")
        return bool(self._with_new_content(self.git.items("log", *options, head, f"^{self.base}")))

    def _hold_back(self, paths: list[str], base: str = "") -> None:
        self.left |= dict.fromkeys(paths, "filter")
        if paths and base:
            self.git("reset", "--quiet", base, "--pathspec-from-file=-", "--pathspec-file-nul", given=as_items(paths))
        elif paths:
            self.git("update-index", "--force-remove", "-z", "--stdin", given=as_items(paths))

    def _with_markers(self, tip: str) -> list[str]:
        def adding(sign: str) -> set[str]:
            options = ("-r", "--name-only", "--pickaxe-regex", f"-S^{sign * 7} ", "--diff-filter=d")
            return {*self.git.items("diff-tree", *options, self.base, tip)}

        changed = sorted(adding("<"))
        changed = sorted({*changed} & adding(">")) if changed else []
        return [path for path in changed if re.search(r"(?m)^<{7} ", self.git("cat-file", "blob", f"{tip}:{path}"))]

    def _some(self, paths: Sequence[str]) -> str:
        more = f" and {len(paths) - 3:,} more" if paths[3:] else ""
        return ", ".join(os.path.join(self.source.path, path) for path in paths[:3]) + more

    def _commit_tree(self, tree: str, parent: str | None) -> str:
        name, address = self.task.author
        who = {f"GIT_{role}_NAME": name for role in ("AUTHOR", "COMMITTER")}
        who.update({f"GIT_{role}_EMAIL": address for role in ("AUTHOR", "COMMITTER")})
        task = " ".join(self.task.prompt[:1000].replace("\0", "").split())
        subject = task if len(task) <= SUBJECT_WIDTH else f"{task[: SUBJECT_WIDTH - 3]}..."
        message = f"{subject}\n\nThis is what the agent left uncommitted on {self.task.branch}."
        return self.git(
            "commit-tree", "--no-gpg-sign", *(["-p", parent] if parent else []), "-m", message, tree, variables=who
        )

    def _others(self, tip: str, unwanted: set[str]) -> dict[str, str]:
        """Returns each commit that the result lacks, by what has it: a ref, a stash, a worktree or only the reflog."""
        git = self.git
        refs = git.attempt(
            "for-each-ref", "--format=%(refname) %(*objectname) %(objectname)", "refs/heads", "refs/tags"
        )
        found = {line.split(" ")[0]: line.split(" ")[1] or line.split(" ")[2] for line in refs.split("\n") if line}
        given = {ref for ref, _ in self.source.tags}
        found = {ref: commit for ref, commit in found.items() if ref not in given and commit not in unwanted}
        stashes = git.attempt("log", "--walk-reflogs", "--format=%H", "refs/stash", "--").split()
        found.update({f"stash {commit}": commit for commit in stashes})
        heads = re.findall(r"(?m)^HEAD (\w+)$", git.attempt("worktree", "list", "--porcelain"))[1:]
        heads += re.findall(r"(?m)^checkout: moving from ([0-9a-f]{40,}) ", git.attempt("reflog", "--format=%gs"))
        found.update({f"detached {commit}": commit for commit in heads})
        earlier = earlier_work(self.task, self.source.path).get("others", {})
        found = {**{name: commit for name, commit in earlier.items() if git.attempt("cat-file", "-t", commit)}, **found}
        others: dict[str, str] = {}
        for name, commit in found.items():
            covering = (tip, self.base, *(others.values() if name.startswith("detached") else ()))
            is_lacking = len(others) < OTHERS_LIMIT and git.attempt("rev-list", "-1", commit, "--not", *covering, "--")
            if is_lacking or (name.startswith("refs/tags/") and len(others) < OTHERS_LIMIT):
                others[name] = commit
        return others

    def _left_files(self, tip: str) -> Work:
        """Puts the files that the branch lacks into a commit of their own, as far as the limits allow."""
        ignored = self.git.items("ls-files", "--others", "--ignored", "--exclude-standard", "--directory")
        tops = {path.rstrip("/"): why for path, why in self.left.items()}
        tops |= {path: "ignored" for path in outermost([each.rstrip("/") for each in ignored]) if path not in tops}
        left, kept, room = list[Work](), list[str](), self.room
        for top, why in tops.items():
            files = {top: os.lstat(f"{self.git.tree}/{top}").st_size} if why == "filter" else self._written_in(top)
            if not files:
                continue
            fits = sum(files.values()) <= room and len(kept) + len(files) <= self.file_limit
            if fits:
                kept += files
                room -= sum(files.values())
            entry = {"path": top if len(files) > 1 else next(iter(files)), "why": why, "is_kept": fits}
            if len(left) >= PATH_LIMIT:
                entry = {"path": MORE_PATHS, "why": "ignored", "is_kept": fits}
            if entry not in left:
                left.append(entry)
        if not kept:
            return {"left_files": left}
        index = {"GIT_INDEX_FILE": f"{self.git.folder}/index-of-the-rest"}
        self.git("read-tree", "--empty", variables=index)
        self.git("update-index", "--add", "-z", "--stdin", given=as_items(kept), variables=index)
        return {"left_files": left, "left_commit": self._commit_tree(self.git("write-tree", variables=index), None)}

    def _written_in(self, top: str) -> dict[str, int]:
        """Returns the size of each file that has been written since the agent began, and cannot be built again."""
        found, pending = dict[str, int](), [top]
        while pending and len(found) <= self.file_limit:
            path = f"{self.git.tree}/{(name := pending.pop())}"
            with suppress(OSError):
                if os.path.islink(path) or os.path.isfile(path):
                    details = os.lstat(path)
                    found.update({name: details.st_size} if details.st_ctime_ns > self.began else {})
                elif not (os.path.ismount(path) or _is_rebuildable(path)):
                    pending += [f"{name}/{inner}" for inner in os.listdir(path) if inner != ".git"]
        return found


def _is_rebuildable(folder: str) -> bool:
    marker = REBUILDABLE.get(os.path.basename(folder))
    return marker is not None and os.path.exists(f"{folder}/{marker}")
