"""The run's private clone: creating it, and noting what is in it before the agent starts."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO, Any, NamedTuple

from ..protocol import EntryError
from . import delivery
from .folder import RunFolder, Task

TIME_LIMIT = 1800
QUIET = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "gc.auto=0", "safe.directory=*")
LFS = '[filter "lfs"]\n\tprocess = git-lfs filter-process\n\trequired = true\n[lfs]\n\tskipDownloadErrors = true\n'
FILES_ONLY = "The agent destroyed its clone's repository. The branch has its files, but not its commits."
FILES_NAMED = 100  # in a new folder with more of them, everything counts as on_create's


class Source(NamedTuple):
    """The user's repository, or one of its submodules."""

    path: str  # in the clone. It is empty for the top
    commit: str
    shallow: Sequence[str] = ()  # the commits whose parents the user's copy lacks
    tags: Sequence[Sequence[str]] = ()  # each ref with its object
    is_partial: bool = False


def sources_of(run: RunFolder) -> list[Source]:
    """Returns each repository before its submodules."""
    return [Source(*each) for each in run.task.sources] or [Source("", run.task.base)]


def ignore_rule(path: str) -> str:
    return "/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", path).replace("\n", "?")


class Git:
    def __init__(self, tree: str, folder: str = "") -> None:
        self.tree, self.folder = tree, folder or f"{tree}/.git"
        self.index = f"{self.folder}/index"

    def __call__(self, *arguments: str, given: str | IO[bytes] = "", variables: Mapping[str, str] | None = None) -> str:
        settings = [word for setting in QUIET for word in ("-c", setting)]
        where = {"GIT_DIR": self.folder, **({} if arguments[0] == "init" else {"GIT_WORK_TREE": self.tree})}
        options: dict[str, Any] = {"input": os.fsencode(given)} if isinstance(given, str) else {"stdin": given}
        try:
            done = subprocess.run(
                ["git", *settings, *arguments],
                cwd=self.tree,
                env={
                    **os.environ,
                    **where,
                    "GIT_INDEX_FILE": self.index,
                    "GIT_LITERAL_PATHSPECS": "1",
                    **(variables or {}),
                },
                capture_output=True,
                timeout=TIME_LIMIT,
                check=False,
                **options,
            )
        except subprocess.TimeoutExpired:
            raise EntryError(f"`git {arguments[0]}` did not finish in {TIME_LIMIT} s.") from None
        if done.returncode:
            raise EntryError(f"`git {arguments[0]}` failed: {done.stderr.decode('utf-8', 'replace').strip()[-500:]}")
        return os.fsdecode(done.stdout).removesuffix("\n")

    def attempt(self, *arguments: str) -> str:
        """Returns nothing if git fails."""
        with suppress(EntryError):
            return self(*arguments)
        return ""

    def items(self, command: str, *arguments: str, given: Sequence[str] = ()) -> list[str]:
        return self(command, "-z", *arguments, given=as_items(given)).split("\0")[:-1]

    def append(self, name: str, lines: Sequence[str]) -> None:
        if lines:
            os.makedirs(os.path.dirname(f"{self.folder}/{name}"), exist_ok=True)
            with open(f"{self.folder}/{name}", "ab") as file:
                file.writelines(os.fsencode(f"{line}\n") for line in lines)

    def initialize(self, commit: str, ignored: Sequence[str]) -> None:
        os.makedirs(self.tree, exist_ok=True)
        self("init", "--quiet", f"--object-format={'sha256' if len(commit) > 40 else 'sha1'}")
        self.append("config", [LFS])
        self.append("info/exclude", ignored)


def as_items(paths: Sequence[str]) -> str:
    return "".join(f"{path}\0" for path in paths)


def git_of(clone: str, source: Source) -> Git:
    return Git(f"{clone}/{source.path}" if source.path else clone)


def create(clone: str, run: RunFolder, parcel: IO[bytes]) -> None:
    """The parcel is a tar file. For the Nth source it has N/DIGEST for each object of Git LFS, and then N/pack.

    A run that is carried on also gets 0/transcript.
    """
    sources, task = sources_of(run), run.task
    gits = [git_of(clone, source) for source in sources]
    for source, git in zip(sources, gits):
        git.initialize(source.commit, [] if source.path else task.ignored)
    with tarfile.open(fileobj=parcel, mode="r|") as members:
        for member in members:
            number, _, name = member.name.partition("/")
            git, content = gits[int(number)], members.extractfile(member)
            assert content
            if name == "pack":
                _check_out(git, sources[int(number)], content, task.branch)
            elif name == "transcript":
                with _created(run.transcript) as file:
                    shutil.copyfileobj(content, file)
            else:
                with _created(_lfs_file(git, name)) as file:
                    shutil.copyfileobj(content, file)
                os.utime(file.name, (0, 0))
    for git in gits if gits[1:] else ():
        git.attempt("submodule", "--quiet", "init")  # so that git counts them as checked out


def _created(path: str) -> IO[bytes]:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return open(path, "wb")


def _lfs_file(git: Git, digest: str) -> str:
    return f"{git.folder}/lfs/objects/{digest[:2]}/{digest[2:4]}/{digest}"


def earlier_work(task: Task, path: str) -> dict[str, Any]:
    """Returns what the last attempt did in one repository."""
    work = task.record.get("work") or {}
    return next((each for each in work.get("modules", ()) if each["path"] == path), {}) if path else work


def catch_up(clone: str, run: RunFolder, delivered: IO[bytes]) -> None:
    """On a cluster, the parcel has what the run began with, and the last delivery has its work since."""
    sources, has_transcript = {source.path: source for source in sources_of(run)}, False
    for item in delivery.items_in(delivered):
        git = git_of(clone, sources[item.repository])
        if item.kind == "transcript" and not has_transcript:
            has_transcript = True
            with _created(run.transcript) as file:
                delivery.copy(file, delivered, item)
        elif item.kind in ("bundle", "lfs"):
            with open(name := f"{git.folder}/delivered", "w+b") as file:
                delivery.copy(file, delivered, item)
            if item.kind == "bundle":
                git("bundle", "unbundle", name)
            else:
                os.renames(name, _lfs_file(git, _sha256_of(name)))
    for source in sources.values() if delivered.tell() else ():
        git, work = git_of(clone, source), earlier_work(run.task, source.path)
        if work.get("is_files_only"):
            who = [word for setting in ("user.name=pibox", "user.email=pibox@localhost") for word in ("-c", setting)]
            work = {"tip": git(*who, "commit-tree", "-p", source.commit, "-m", FILES_ONLY, f"{work['tip']}^{{tree}}")}
        if work:
            _switch(git, "reset", "--quiet", "--hard", work["tip"])


def _sha256_of(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(delivery.BLOCK):
            digest.update(block)
    return digest.hexdigest()


def _switch(git: Git, *command: str) -> None:
    git("-c", "checkout.workers=0", *command, variables={"GIT_LFS_SKIP_SMUDGE": "1"})
    if os.path.isdir(f"{git.folder}/lfs/objects"):
        git("lfs", "checkout")  # which, unlike the filter, downloads nothing


def _check_out(git: Git, source: Source, pack: IO[bytes], branch: str) -> None:
    git.append("shallow", source.shallow)
    with tempfile.TemporaryFile(dir=git.folder) as file:
        shutil.copyfileobj(pack, file)
        file.seek(0)
        made = git("index-pack", "--stdin", given=file).split()[-1]
    if source.is_partial:  # git then expects old files to be missing
        open(f"{git.folder}/objects/pack/pack-{made}.promisor", "w").close()
        git.append("config", ['[remote "yours"]\n\tpromisor = true'])
    git.append("packed-refs", [f"{target} {ref}" for ref, target in source.tags])
    _switch(git, "checkout", "--quiet", "-b", branch, source.commit)
    if missing := git.items("ls-files", "--deleted"):  # git only warns of a file that it cannot write
        raise EntryError(f"git could not check out {os.path.join(source.path, missing[0])}.")


def get_ready(clone: str, run: RunFolder) -> None:
    """Call it right before the agent starts. It gets back the files that its last attempt had beside the branch."""
    _note_what_is_there(clone, run)
    for source in sources_of(run):
        git = git_of(clone, source)
        git.index += "-of-the-rest"
        with suppress(EntryError, KeyError):
            git("read-tree", earlier_work(run.task, source.path)["left_commit"] or "none")
            git("checkout-index", "--all", "--force")


def _note_what_is_there(clone: str, run: RunFolder) -> None:
    """What on_create has made is not the agent's work. git is told to overlook it, so the status is clean."""
    found = {}
    for source in sources_of(run):
        git = git_of(clone, source)
        # The box refuses a file whose filter it lacks, even to compare it. Here such a file is as git stores it.
        for key in git.attempt("config", "--name-only", "--get-regexp", r"^filter\..*\.required$").splitlines():
            if key != "filter.lfs.required":
                git("config", key, "false")
        status = git.items("status", "--porcelain", "--no-renames", "--ignore-submodules=all", "-unormal")
        rules = [*map(ignore_rule, _new_paths(git, [line[3:] for line in status if line.startswith("??")]))]
        changed = [line[3:] for line in status if line[1] in "MDT"]
        git.append("info/exclude", rules)
        if changed:
            git("update-index", "--assume-unchanged", "-z", "--stdin", given=as_items(changed))
        found[source.path] = {"ignored": rules, "changed": {path: digest_of(git, path) for path in changed}}
    marker = f"{run.path}/began"
    with open(marker, "w"):
        began = os.stat(marker).st_ctime_ns  # by the disk's own clock
    while os.stat(marker).st_ctime_ns == began:
        time.sleep(0.001)
        os.utime(marker)
    run.set_baseline({"time": began, "repositories": found})


def _new_paths(git: Git, tops: list[str]) -> list[str]:
    """Names a small folder's files one by one, so that what the agent adds there is still its work."""
    files = git.items("ls-files", "--others", "--exclude-standard") if tops else []
    folders = {top for top in tops if top.endswith("/")}

    def top_of(path: str) -> str:
        return next((path[: end.end()] for end in re.finditer("/", path) if path[: end.end()] in folders), path)

    counts = Counter(map(top_of, files))
    return [*dict.fromkeys(top_of(path) if counts[top_of(path)] > FILES_NAMED else path for path in files)]


def digest_of(git: Git, path: str) -> str:
    return git.attempt("hash-object", "--no-filters", "--", path)
