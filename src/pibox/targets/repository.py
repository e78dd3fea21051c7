"""The user's repository on this machine. An agent may have written its config, so git runs nothing that it names."""

import os
import re
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple

from pibox.core import process
from pibox.core.errors import BadInput, StepFailed
from pibox.core.files import read_limited
from pibox.project.workspace import Workspace
from pibox.system import machine
from pibox.targets.container.mounts import git

TIME_LIMIT = 1800
SWITCHED_OFF = {
    "core.hooksPath": "/dev/null",
    "core.fsmonitor": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
}
CONFINED = {"GIT_ALLOW_PROTOCOL": "none", "GIT_NO_LAZY_FETCH": "1", "GIT_NO_REPLACE_OBJECTS": "1", "LC_ALL": "C"}
SUBMODULE = "160000"

RUN_BRANCHES = ("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads/pibox")


class Changed(NamedTuple):
    path: str
    change: str  # added, removed or modified
    mode: str


class Repository:
    def __init__(self, workspace: Workspace) -> None:
        self.root = workspace.root
        with machine.working_on(machine.HERE):
            found = git.look(Workspace(workspace.root, None))
        if not (found.own and found.common):
            message = f"A run works on a clone, and {self.root} is not the top folder of a git repository."
            top = next((folder for folder in self.root.parents if (folder / ".git").exists()), None)
            hint = f"Move pibox.toml to {top}." if top else "Run `git init` there, and commit your files."
            raise BadInput("no-repository", message, hint)
        self.own, self.common = Path(found.own), Path(found.common)

    @cached_property
    def _variables(self) -> dict[str, str]:
        kept = {
            name: value for name, value in os.environ.items() if not re.match("GIT_(?!CONFIG_(GLOBAL|NOS|SYS))", name)
        }
        where = {"GIT_DIR": str(self.own), "GIT_COMMON_DIR": str(self.common), "GIT_WORK_TREE": str(self.root)}
        variables, settings = {**kept, **where, **CONFINED}, dict(SWITCHED_OFF)
        try:
            listing = ["git", "config", "--list", "--name-only", "-z"]
            keys = os.fsdecode(process.run(listing, env=variables, cwd="/", timeout=git.TIME_LIMIT, code="git").stdout)
        except FileNotFoundError:
            raise BadInput("no-git", "A run needs git on this machine.", "Install git.") from None
        for section, name in re.findall(r"(?:^|\0)(filter|hook)\.([^\0]*)\.", keys):
            off = (
                {"clean": "", "smudge": "", "process": "", "required": "false"}
                if section == "filter"
                else {"enabled": "false"}
            )
            settings |= {f"{section}.{name}.{key}": value for key, value in off.items()}
        for index, (key, value) in enumerate(settings.items()):
            variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        return variables | {"GIT_CONFIG_COUNT": str(len(settings))}

    def _git(
        self, *arguments: str, stdin: process.Input = b"", stdout: IO[bytes] | None = None, check: bool = True
    ) -> process.Done:
        return process.run(
            ["git", *arguments],
            stdin=stdin,
            stdout=stdout,
            env=self._variables | {"GIT_OPTIONAL_LOCKS": "0", "GIT_LITERAL_PATHSPECS": "1"},
            cwd=self.root,
            timeout=TIME_LIMIT,
            check=check,
            code="git",
        )

    def _items(self, *arguments: str) -> list[str]:
        return os.fsdecode(self._git(*arguments).stdout).split("\0")[:-1]

    def commit_of(self, name: str) -> str | None:
        return self._git("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}", check=False).text or None

    def branches(self) -> set[str]:
        return set(self._git(*RUN_BRANCHES).text.split())

    def merged_branches(self) -> set[str]:
        """Returns the branches of runs whose commits are all in HEAD."""
        return set(self._git(*RUN_BRANCHES, "--merged=HEAD", check=False).text.split())

    def branch(self) -> str:
        """Returns the branch that is checked out, or nothing."""
        return self._git("symbolic-ref", "--quiet", "HEAD", check=False).text.removeprefix("refs/heads/")

    def origin(self) -> str:
        """Returns the address of the remote `origin` without a login, or nothing if that is on this machine."""
        address = re.sub(r"(?<=://)(?!git@)[^/]*@", "", self._git("config", "remote.origin.url", check=False).text)
        return address if re.fullmatch(r"(https?|ssh|git)://[^\s?]+|\w[\w.@-]*:(?!//|:)\S+", address) else ""

    def first_commit(self) -> str:
        """Returns what all full clones of a project share, or nothing if that is not known."""
        if self.own_lines("shallow"):
            return ""
        return self._git("rev-list", "--max-parents=0", "--first-parent", "HEAD", check=False).text

    def left_out_of_a_clone(self, commit: str, clone: str) -> list[str]:
        """Returns a sentence about each thing that the user has and a clone of this commit lacks."""
        sentences = []
        if changed := self.uncommitted():
            others = f" and {len(changed) - 1:,} more" if changed[1:] else ""
            sentences.append(
                f"{clone} has the commit {commit[:8]}, without your uncommitted changes to {changed[0]}{others}."
            )
        files = self.files_at(commit)
        if SUBMODULE in files.values():
            sentences.append(f"{clone} has no submodules.")
        attributes = [path for path in files if os.path.basename(path) == ".gitattributes"]
        if any(b"filter=" in self.content(commit, path) for path in attributes[:20]):
            sentences.append(f"{clone} has no git filters, such as Git LFS. It has the files as git stores them.")
        return sentences

    def uncommitted(self) -> list[str]:
        items = self._items("status", "--porcelain", "-z", "--no-renames", "--ignore-submodules=dirty")
        return [item[3:] for item in items]

    def files_at(self, commit: str, paths: Sequence[str] = ()) -> dict[str, str]:
        """Returns each file's mode by its path."""
        items = (item.partition("\t") for item in self._items("ls-tree", "-r", "-z", commit, "--", *paths))
        return {path: details.split()[0] for details, _, path in items}

    def content(self, commit: str, path: str) -> bytes:
        """Returns the start of a file, or nothing if the commit lacks it."""
        return self._limited(2**20, "cat-file", "blob", f"{commit}:{path}", check=False)

    def _limited(self, size: int, *arguments: str, check: bool = True) -> bytes:
        with tempfile.TemporaryFile() as file:
            self._git(*arguments, stdout=file, check=check)
            file.seek(0)
            return file.read(size)

    def author(self) -> list[str]:
        name, address = (self._git("config", key, check=False).text for key in ("user.name", "user.email"))
        return [name or "pibox", address or "pibox@localhost"]

    def own_lines(self, name: str) -> list[str]:
        """Returns the lines of a file in the git folder."""
        self._require_plain(name)
        return os.fsdecode(read_limited(self.common / name, 1, "git") or b"").splitlines()

    def require_self_contained(self) -> None:
        """Through these, an agent could have another repository of the user's copied into its sealed box."""
        objects = self.common / "objects"
        links = [path for pattern in ("*", "*/*") for path in objects.glob(pattern) if path.is_symlink()]
        if found := next((path for path in (objects / "info/alternates", *links) if os.path.lexists(path)), None):
            message = f"{found} takes objects from another repository, which a sealed run must not get."
            raise BadInput("git", message, "If that is your own doing, run `git repack -a`, and delete that path.")

    def _require_plain(self, *names: str) -> None:
        for path in (self.common / name for name in names):
            if path.resolve() != path:
                raise StepFailed(
                    "git", f"The path {path} has a link, which pibox does not follow.", "Remove that link."
                )

    def pack(self, commit: str, file: Path, known: str | None = None) -> None:
        """Writes a commit with its history back to `known`. Of a partial clone, it writes what is there."""
        self._require_plain("objects")
        options = ["--revs", "--stdout", "--quiet", "--delta-base-offset", "--missing=allow-promisor"]
        revisions = f"{commit}\n^{known}\n" if known else f"{commit}\n"
        with file.open("wb") as sink:
            self._git("pack-objects", *options, stdin=revisions.encode(), stdout=sink)

    def take_in(self, bundle: Path) -> None:
        """Stores a bundle's objects once git has checked them. The names of refs in it are ignored."""
        self._require_plain("objects/pack")
        with bundle.open("rb", buffering=0) as file:
            while file.readline(2**12).strip():  # the header, which ends with an empty line
                pass
            self._git("index-pack", "--stdin", "--fix-thin", "--strict", stdin=file)

    def commit_files(self, commit: str, parent: str, message: str) -> str:
        """Returns a new commit on `parent`, with the files of `commit`."""
        self._require_plain("objects")
        name, address = self.author()
        who = ["-c", f"user.name={name}", "-c", f"user.email={address}"]
        return self._git(*who, "commit-tree", "--no-gpg-sign", "-p", parent, "-m", message, f"{commit}^{{tree}}").text

    def create_branch(self, branch: str, commit: str) -> None:
        ref = f"refs/heads/{branch}"
        self._require_plain(ref, f"logs/{ref}")
        if (there := self.commit_of(ref)) and there != commit:
            raise StepFailed("name-taken", f"The branch {branch} exists already.", "Rename that branch.")
        self._git("update-ref", "-m", "pibox run", ref, commit, there or "")

    def delete_branch(self, branch: str) -> str | None:
        """Returns the commit at which it was. git refuses to delete a branch that is checked out."""
        self._require_plain(f"refs/heads/{branch}", f"logs/refs/heads/{branch}", "packed-refs", "config")
        if commit := self.commit_of(f"refs/heads/{branch}"):
            self._git("branch", "--quiet", "--delete", "--force", branch)
        return commit

    def count(self, base: str, tip: str) -> int:
        return int(self._git("rev-list", "--count", tip, f"^{base}", "--").text)

    def changes(self, base: str, tip: str, paths: Sequence[str] = ()) -> list[Changed]:
        items = self._items("diff-tree", "-r", "-z", "--no-renames", base, tip, "--", *paths)
        names = {"A": "added", "D": "removed"}
        return [
            Changed(path, names.get(details[-1], "modified"), details.split()[1])
            for details, path in zip(items[::2], items[1::2], strict=True)
        ]

    def lines_changed(self, base: str, tip: str) -> tuple[int, int]:
        summary = self._git("diff-tree", "-r", "--no-renames", "--shortstat", base, tip, "--").text
        added, removed = (re.search(rf"(\d+) {word}", summary) for word in ("insertion", "deletion"))
        return int(added[1]) if added else 0, int(removed[1]) if removed else 0

    def patch(self, base: str, tip: str, paths: Sequence[str], limit: int) -> bytes:
        options = ["-r", "-p", "--no-renames", "--no-ext-diff", "--no-textconv"]
        return self._limited(limit, "diff-tree", *options, base, tip, "--", *paths)
