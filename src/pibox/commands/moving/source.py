"""Opens the folder or the volume to move in from. Neither is ever written."""

import json
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pibox.core import drafts
from pibox.core.advice import advise
from pibox.core.errors import BadInput
from pibox.core.streams import blocks
from pibox.image.tools import tools_image
from pibox.project.approved import ApprovedProject
from pibox.system.engine.docker_cli import Engine
from pibox.targets.container.volume import importing
from pibox.targets.container.volume.helper import Helper
from pibox_entry.protocol import EntryError
from pibox_entry.transfer import mirror
from pibox_entry.transfer.old_pi import OldPi

HINT = "Give --from the folder of your pi, such as ~/.pi, or the name of a Docker volume."


@dataclass(frozen=True)
class Mirror:
    """An archive from pibox_entry.transfer.mirror, with its summary."""

    file: Path
    agent: str
    home: str
    absent: list[str]
    originals: dict[str, str]


@dataclass(frozen=True)
class Source:
    engine: Engine
    origin: Path | str  # a folder, or a volume's name
    helper_image: str
    scratch: Path
    _originals: dict[str, str] = field(default_factory=dict)

    def as_written(self, items: list[str]) -> list[str]:
        """Turns items of the settings that `read` gave into those of the source, whose paths can differ."""
        return [self._originals.get(item, item) for item in items]

    def read(self) -> OldPi:
        """Returns the set-up as files on this machine. For a volume, they are a copy."""
        if isinstance(self.origin, Path):
            try:
                return OldPi.at(str(self.origin), confined=False)
            except EntryError:
                raise BadInput("usage", f"{self.origin} has no settings, logins or transcripts of pi.", HINT) from None
        copy, folder = self.mirror([]), self.scratch.resolve() / "files"
        _unpack(copy.file, folder)
        self._originals.update(copy.originals)
        return OldPi(str(folder / copy.agent), str(folder / copy.home), str(folder))

    def mirror(self, without: list[str]) -> Mirror:
        with (file := self.scratch / "mirror.tar").open("wb") as sink:
            if isinstance(self.origin, Path):
                mirror.write_mirror(self.read(), without, sink)
            else:
                place = Helper(self.engine, self.helper_image, self.origin).reading
                with place.stream(*place.command("transfer.mirror", json.dumps(without))) as helper:
                    sink.writelines(blocks(helper.stdout, f"Reading {self.origin}"))
        with tarfile.open(file) as tar:
            summary = tar.extractfile(mirror.SUMMARY)
            assert summary
            return Mirror(file, **json.load(summary))


@contextmanager
def opened(text: str, project: ApprovedProject) -> Iterator[Source]:
    if not text.strip():
        raise BadInput("usage", "--from is empty.", HINT)
    origin, workspace = importing.locate(project.engine, text, project.volume), project.workspace
    if isinstance(origin, Path) and workspace.agent_can_change(origin):
        message = f"{origin} is in the workspace, where the agent can write, so it cannot become your personal config."
        raise BadInput(
            "usage", message, f"Move it elsewhere. To copy it into this box only, run: {advise('import', text)}"
        )
    with drafts.scratch_folder("moving") as scratch:
        yield Source(project.engine, origin, tools_image(project) if isinstance(origin, str) else "", scratch)


def _unpack(file: Path, folder: Path) -> None:
    """Makes the links last, so that no file is written through one. Python before 3.11.4 has no filter for that."""
    with tarfile.open(file) as tar:
        for member in sorted(filter(_is_read, tar), key=tarfile.TarInfo.issym):
            if not (path := folder / member.name).resolve().is_relative_to(folder):
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            if member.issym():
                path.symlink_to(member.linkname)
            elif content := tar.extractfile(member):
                with path.open("wb") as written:
                    shutil.copyfileobj(content, written)
                path.chmod(member.mode & 0o755)


def _is_read(member: tarfile.TarInfo) -> bool:
    """Of the installed dependencies, pibox looks only at the packages that pi's settings can name."""
    depth = member.name.split("/").count("node_modules")
    return depth == 0 or (depth == 1 and "/npm/node_modules/" in member.name)
