"""The user's repository on this machine. An agent may have written its config, so git runs nothing that it names."""

import hashlib
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple

from pibox.core import process
from pibox.core.errors import BadInput, StepFailed
from pibox.core.files import read_limited
from pibox.project.workspace import Workspace
from pibox.targets.box import git

TIME_LIMIT = 1800
SWITCHED_OFF = {
    "core.hooksPath": "/dev/null",
    "core.fsmonitor": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
}
CONFINED = {"GIT_ALLOW_PROTOCOL": "none", "GIT_NO_LAZY_FETCH": "1", "GIT_NO_REPLACE_OBJECTS": "1", "LC_ALL": "C"}
SUBMODULE = "160000"
LEFT_BEHIND = "refs/pibox/left"

RUN_BRANCHES = ("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads/pibox")


class Changed(NamedTuple):
    path: str
    change: str  # added, removed or modified
    mode: str


class Repository:
    def __init__(self, root: Path, own: Path, common: Path) -> None:
        """`own` is its git folder, and `common` the one that its worktrees share."""
        self.root, self.own, self.common = root, own, common

    @classmethod
    def of(cls, workspace: Workspace) -> "Repository":
        root = workspace.root
        found = git.look(Workspace(root, None))
        if not (found.own and found.common):
            message = f"A run works on a clone, and {root} is not the top folder of a git repository."
            top = next((folder for folder in root.parents if (folder / ".git").exists()), None)
            hint = f"Move pibox.toml to {top}." if top else "Run `git init` there, and commit your files."
            raise BadInput("no-repository", message, hint)
        return cls(root, Path(found.own), Path(found.common))

    def submodule(self, path: str) -> "Repository | None":
        """Returns the user's copy. An agent could have made its `.git` lead to any other repository of theirs."""
        root = self.root / path
        own = root / ".git"
        if own.is_file():
            own = root / os.fsdecode(read_limited(own, 1, "git") or b"").strip().removeprefix("gitdir: ")
        own = own.resolve()
        is_inside = root.resolve() == root and (own == root / ".git" or own.is_relative_to(self.own / "modules"))
        return Repository(root, own, own) if is_inside and (own / "objects").is_dir() else None

    def submodule_commits(self, commit: str) -> dict[str, str]:
        if not self.files_at(commit, [".gitmodules"]):
            return {}
        items = (item.partition("\t") for item in self._items("ls-tree", "-r", "-z", commit))
        return {path: details.split()[2] for details, _, path in items if details.startswith(SUBMODULE)}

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

    @cached_property
    def is_partial(self) -> bool:
        return any((self.common / "objects/pack").glob("*.promisor"))

    def count_missing(self, commit: str) -> int:
        """Returns how many of a commit's files and folders a partial clone has not downloaded."""
        listing = ["rev-list", "--objects", "--no-object-names", "--no-walk", "--missing=print", commit]
        return self._git(*listing).stdout.count(b"?") if self.is_partial else 0

    def tags_of(self, commit: str) -> list[list[str]]:
        """Returns the tags that a commit reaches, each with its object."""
        listed = self._git("for-each-ref", f"--merged={commit}", "--format=%(refname) %(objectname)", "refs/tags")
        return [line.split(" ") for line in os.fsdecode(listed.stdout).split("\n")[:-1]]

    def lfs_files(self, commit: str) -> list[Path]:
        """Returns where Git LFS keeps the content of a commit's files, whether or not it has them."""
        if not (self.common / "lfs").is_dir():
            return []
        search = ["grep", "-I", "-h", "--no-textconv", "--no-color", "--no-recurse-submodules", "-F", "oid sha256:"]
        digests = re.findall(rb"(?m)oid sha256:([0-9a-f]{64})$", self._git(*search, commit, check=False).stdout)
        return [self._lfs_file(each.decode()) for each in sorted({*digests})]

    def _lfs_file(self, digest: str) -> Path:
        self._require_plain(name := f"lfs/objects/{digest[:2]}/{digest[2:4]}/{digest}")
        return self.common / name

    def take_in_lfs(self, content: Path) -> None:
        """Stores it under its real digest, whatever the box calls it."""
        with content.open("rb") as file:
            place = self._lfs_file(hashlib.file_digest(file, "sha256").hexdigest())
        if not place.exists():
            place.parent.mkdir(parents=True, exist_ok=True)
            Path(shutil.copyfile(content, place.with_name(f".{os.urandom(8).hex()}"))).replace(place)

    def keep(self, run: str, commits: Sequence[str]) -> None:
        """Keeps `git gc` from deleting what a run has left beside its branch. With no commit, it lets that go."""
        start = f"{LEFT_BEHIND}/{run}"
        self._require_plain(start, f"logs/{start}")
        old = self._git("for-each-ref", "--format=%(refname)", start).text.split()
        new = {f"{start}/{commit}": commit for commit in commits}
        self._require_plain(*new, *(f"logs/{ref}" for ref in new), "packed-refs")
        lines = [*(f"delete {ref}\n" for ref in old if ref not in new), *(f"update {r} {c}\n" for r, c in new.items())]
        if lines:
            self._git("update-ref", "--no-deref", "--stdin", stdin="".join(lines).encode())

    def commit_of(self, name: str) -> str | None:
        return (
            self._git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}", check=False).text
            or None
        )

    def branches(self) -> set[str]:
        return set(self._git(*RUN_BRANCHES).text.split())

    def merged_branches(self) -> set[str]:
        """Returns the branches of runs whose commits are all in HEAD. Checking one out to review it is no merge."""
        if not self.branch() or self.branch().startswith("pibox/"):
            return set()
        return set(self._git(*RUN_BRANCHES, "--merged=HEAD", check=False).text.split())

    def run_tips(self) -> dict[str, str]:
        listed = self._git("for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", "refs/heads/pibox").text
        return dict(line.partition(" ")[::2] for line in listed.splitlines())

    def merge_base(self, one: str, other: str) -> str:
        return self._git("merge-base", one, other, check=False).text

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

    def without_uncommitted(self, commit: str, clone: str) -> list[str]:
        """Returns a sentence if the user has changes that a clone of this commit lacks."""
        if not (changed := self.uncommitted()):
            return []
        others = f" and {len(changed) - 1:,} more" if changed[1:] else ""
        return [f"{clone} has the commit {commit[:8]}, without your uncommitted changes to {changed[0]}{others}."]

    def left_out_of_a_clone(self, commit: str, clone: str) -> list[str]:
        """Returns a sentence about each thing that the user has and a plain clone of this commit lacks."""
        sentences, files = self.without_uncommitted(commit, clone), self.files_at(commit)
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

    def pack(self, commit: str, file: Path, known: str | None = None, *, more: Sequence[str] = ()) -> None:
        """Writes a commit with its history back to `known`. Of a partial clone, it writes what is there."""
        self._require_plain("objects")
        options = ["--revs", "--stdout", "--quiet", "--delta-base-offset", "--missing=allow-promisor"]
        revisions = "".join(f"{each}\n" for each in (commit, *more, *([f"^{known}"] if known else [])))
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

    def require_not_checked_out(self, branch: str) -> None:
        """Moving it would make the files there look changed."""
        if f"branch refs/heads/{branch}" in self._git("worktree", "list", "--porcelain").text.splitlines():
            message = f"The branch {branch} is checked out, so the run cannot add to it."
            raise StepFailed("git", message, "Switch to another branch.")

    def create_branch(self, branch: str, commit: str, *, replacing: str | None = None) -> None:
        """If the branch exists, it must be at `replacing`."""
        ref = f"refs/heads/{branch}"
        self._require_plain(ref, f"logs/{ref}")
        if (there := self.commit_of(ref)) and there != commit:
            if there != replacing:
                problem = "has commits that the run's result lacks" if replacing else "exists already"
                rename = shlex.join(["git", "-C", str(self.root), "branch", "--move", branch, "NEW_NAME"])
                raise StepFailed("name-taken", f"The branch {branch} {problem}.", f"To keep both, run: {rename}")
            self.require_not_checked_out(branch)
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
