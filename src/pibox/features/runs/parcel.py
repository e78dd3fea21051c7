"""What a run's clone is made from: the user's own copy of the commit, its tags, its submodules and its LFS files."""

import posixpath
import tarfile
from pathlib import Path
from typing import NamedTuple

from pibox.core.errors import BadInput
from pibox.features.runs.records import Work
from pibox.targets.box.repository import Repository
from pibox_entry.runs.clone import Source


class Part(NamedTuple):
    path: str  # in the workspace. It is empty for the top
    repository: Repository
    commit: str


class Parcel:
    def __init__(self, repository: Repository, base: str) -> None:
        self.parts = [Part("", repository, base)]
        self.absent: list[str] = []  # the submodules of which the user has no copy with the right commit
        for part in self.parts:  # which grows meanwhile
            for path, commit in part.repository.submodule_commits(part.commit).items():
                copy, whole = part.repository.submodule(path), posixpath.join(part.path, path)
                if copy and copy.commit_of(commit):
                    self.parts.append(Part(whole, copy, commit))
                else:
                    self.absent.append(whole)

    def require_complete(self, *, is_confined: bool) -> None:
        for path, repository, commit in self.parts:
            if is_confined:
                repository.require_self_contained()
            if count := repository.count_missing(commit):
                message = f"{repository.root} is a partial clone, and lacks {count:,} of the files in {commit[:8]}."
                where = f"git -C {path}" if path else "git"
                raise BadInput("git", message, f"To download them, run: {where} archive {commit[:8]} >/dev/null")

    def warnings(self) -> list[str]:
        found = []
        if self.absent:
            what = f"The submodule {self.absent[0]}{f' and {len(self.absent) - 1} more' if self.absent[1:] else ''}"
            found.append(f"{what} will be empty. To get your own copy, run: git submodule update --init --recursive")
        if lacking := sum(not file.is_file() for part in self.parts for file in part.repository.lfs_files(part.commit)):
            found.append(f"Git LFS lacks the content of {lacking:,} of the files. To get it, run: git lfs pull")
        return found

    def write(self, file: Path, earlier: Work | None = None, transcript: Path | None = None) -> list[Source]:
        """Writes what pibox_entry.runs.clone reads. An agent that goes on gets what it had left beside its branch."""
        works = {each.path: each for each in (earlier, *earlier.modules)} if earlier else {}
        sources, pack = [], file.with_name(f"{file.name}.part")
        with tarfile.open(file, "w", dereference=True) as tar:
            if transcript and transcript.exists():
                tar.add(transcript, "0/transcript")
            for number, (path, repository, commit) in enumerate(self.parts):
                tags = repository.tags_of(commit)
                for content in (each for each in repository.lfs_files(commit) if each.is_file()):
                    tar.add(content, f"{number}/{content.name}")
                left = [works[path].left_commit, *works[path].others.values()] if path in works else []
                more = [
                    *(target for _, target in tags),
                    *(each for each in left if each and repository.commit_of(each)),
                ]
                repository.pack(commit, pack, more=more)
                tar.add(pack, f"{number}/pack")
                pack.unlink()
                sources.append(Source(path, commit, repository.own_lines("shallow"), tags, repository.is_partial))
        return sources
