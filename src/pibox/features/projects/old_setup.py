"""Opens the folder or the volume to move in from, and asks pi which tools it has. Neither is ever written."""

import json
import logging
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pibox.core import files, resources
from pibox.core.advice import advise
from pibox.core.errors import BadInput, StepFailed
from pibox.core.paths import PYTHON
from pibox.core.process import blocks
from pibox.features.data.on_engine import importing
from pibox.features.projects.on_engine import bare_shell, volume_reader
from pibox.project.approved import ApprovedProject
from pibox.verify.probe import TIME_LIMIT, ask_pi_arguments
from pibox.verify.runner import VerifyReport, names_of_tools
from pibox_entry.protocol import EntryError
from pibox_entry.transfer import mirror
from pibox_entry.transfer.old_pi import OldPi

log = logging.getLogger(__name__)

HINT = "Give --from the folder of your pi, such as ~/.pi, or the name of a Docker volume."
COPY = "/tmp/old-pi"
# It bypasses the entrypoint, so that pi sees none of the image's packages.
ON_THE_COPY = f"""
set -e
mkdir {COPY} && tar -xf - -C {COPY}
export PI_CODING_AGENT_DIR="{COPY}/$1" HOME="{COPY}/$2"
ask_mcp=$3
shift 3
mkdir -p "$HOME" && cd "$(mktemp -d)"
{PYTHON} -IS -c "$@" all
echo '{{"connect": false, "keys": {{}}, "registered": {{}}}}' | {PYTHON} -IS -c "$ask_mcp"
"""


@dataclass(frozen=True)
class SetupArchive:
    """An archive from pibox_entry.transfer.mirror, with its summary."""

    file: Path
    agent: str
    home: str
    absent: list[str]
    originals: dict[str, str]


@dataclass(frozen=True)
class OldSetup:
    project: ApprovedProject
    origin: Path | str  # a folder, or a volume's name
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

    def mirror(self, without: list[str]) -> SetupArchive:
        with (file := self.scratch / "mirror.tar").open("wb") as sink:
            if isinstance(self.origin, Path):
                mirror.write_mirror(self.read(), without, sink)
            else:
                place = volume_reader(self.project, self.origin)
                with place.stream(*place.command("transfer.mirror", json.dumps(without))) as helper:
                    sink.writelines(blocks(helper.stdout, f"Reading {self.origin}"))
        with tarfile.open(file) as tar:
            summary = tar.extractfile(mirror.SUMMARY)
            assert summary
            return SetupArchive(file, **json.load(summary))


@contextmanager
def opened(text: str, project: ApprovedProject) -> Iterator[OldSetup]:
    if not text.strip():
        raise BadInput("usage", "--from is empty.", HINT)
    origin, workspace = importing.locate(project.engine, text, project.volume), project.workspace
    if isinstance(origin, Path) and workspace.agent_can_change(origin):
        message = f"{origin} is in the workspace, where the agent can write, so it cannot become your personal config."
        raise BadInput(
            "usage", message, f"Move it elsewhere. To copy it into this box only, run: {advise('import', text)}"
        )
    with files.scratch_folder("moving") as scratch:
        yield OldSetup(project, origin, scratch)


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


@dataclass(frozen=True)
class Comparison:
    old: list[str] | None  # None if pi could not be asked
    new: list[str] | None
    reason: str = ""  # why the old set-up could not be asked
    unasked: list[str] = field(default_factory=list)  # its packages and MCP servers that could not be asked

    @property
    def missing(self) -> list[str]:
        return [] if self.new is None else [name for name in self.old or () if name not in self.new]

    @property
    def added(self) -> list[str]:
        return [] if self.old is None else [name for name in self.new or () if name not in self.old]


def compare(source: OldSetup, without: list[str], image: str, report: VerifyReport) -> Comparison:
    log.info("Asking pi what a copy of the old set-up loads")
    try:
        mirror = source.mirror(without)
        tools, servers = _tools_of(source.project, mirror, image)
    except (EntryError, OSError) as error:
        return Comparison(None, report.every_tool, str(error))
    except StepFailed as error:
        return Comparison(None, report.every_tool, error.message)
    # The copy has neither a network nor the user's programs, so a server that fails there may work for the user.
    working = [each["name"] for each in (*servers, *report.mcp_servers) if each["state"] == "connected"]
    silent = [f"the MCP server {each['name']}" for each in servers if each["name"] not in working]
    return Comparison([*tools, *names_of_tools(servers)], report.every_tool, unasked=[*mirror.absent, *silent])


def _tools_of(project: ApprovedProject, mirror: SetupArchive, image: str) -> tuple[list[str], list[dict[str, Any]]]:
    """Runs the image's pi on the copy. Returns its tools, with those that come with a prompt, and its MCP servers."""
    ask_mcp = (resources.CHECKS / "ask_mcp.py").read_text("utf-8")
    command = ["-c", ON_THE_COPY, "sh", mirror.agent, mirror.home, ask_mcp, *ask_pi_arguments()]
    with mirror.file.open("rb") as archive:
        done = bare_shell(project, image, command).run(stdin=archive, timeout=TIME_LIMIT, check=False)
    try:
        answer, of_mcp = map(json.loads, done.text.split("\n"))
    except ValueError:
        raise StepFailed("probe-failed", done.stderr_tail or "pi gave no answer.") from None
    faults = [error for event in answer["events"] for error in event.get("errors", [])]
    if reports := [event[kind] for event in answer["events"] for kind in ("report", "later") if kind in event]:
        return list(dict.fromkeys(tool["name"] for each in reports for tool in each["tools"])), of_mcp["servers"]
    causes = [f"{error['file']}: {error['message'].strip().splitlines()[0]}" for error in faults]
    cause = "; ".join(causes) or answer["output"].strip()[-300:] or "it ended or hung without a word"
    raise StepFailed("probe-failed", f"pi does not start with it in a container. {cause.replace(COPY, '')}")
