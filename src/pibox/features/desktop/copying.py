"""`cp`, and the files that `pibox pi @FILE` names."""

import json
import os
import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pibox.core.advice import advise
from pibox.core.errors import BadInput, NotRunning, StepFailed
from pibox.core.paths import BOX_HOME, POD_WORKSPACE
from pibox.core.process import Done
from pibox.project import trust
from pibox.project.workspace import Workspace
from pibox.system import console
from pibox.system.exec import Exec, OtherProtocol
from pibox.targets.kinds import box_target_of
from pibox_entry.protocol import OTHER_PROTOCOL, EntryError
from pibox_entry.transfer import copying

BOX, INBOX = "box:", "~/inbox"
EXAMPLES = "For example: pibox cp shot.png, or pibox cp box:/tmp/report.pdf ."


class Request(NamedTuple):
    sources: list[str]
    destination: str | None
    is_out: bool


def request_for(words: list[str]) -> Request:
    """Refuses what is wrong with the command line, before a box is started for it."""
    if not words:
        raise BadInput("usage", "cp needs a path.", EXAMPLES)
    *others, last = words
    is_out = words[0].startswith(BOX)
    is_source = not others or (last.startswith(BOX) if is_out else _is_a_source(last))
    sources = words if is_source else others
    if any(each.startswith(BOX) != is_out for each in sources):
        raise BadInput("usage", "cp copies either into the box or out of it.", EXAMPLES)
    if not is_out and (missing := next((each for each in sources if not os.path.exists(each)), None)):
        raise BadInput("usage", f"There is no {missing}.", "For a path in the box, put box: before it.")
    return Request(
        [each.removeprefix(BOX) for each in sources], None if is_source else last.removeprefix(BOX) or None, is_out
    )


def _is_a_source(last: str) -> bool:
    """Without box:, only a path such as /tmp is taken for the box's. `cp a.txt ~/Documents` could mean either."""
    if last.startswith(BOX) or os.path.isfile(last):
        return not last.startswith(BOX)
    if os.path.isdir(last) and (not os.path.isabs(last) or Path(last).is_relative_to(Path.home())):
        hint = f"To copy into that folder in the box, write {BOX}{last}. To copy the folder too, add {BOX} at the end."
        raise BadInput("usage", f"{last} is a folder here, so it is not clear what goes where.", hint)
    return not os.path.isabs(last)


def require_startable(workspace: Workspace, request: Request, error: NotRunning) -> None:
    """A start may replace the box, and in a folder such as ~/Downloads it would make a new one."""
    if request.is_out and error.code == "box-stopped" and not workspace.cluster:
        error.hint = (
            f"`{advise('up')}` starts it. If it is out of date, that keeps only its home and the workspace. So first "
            f"fetch any other file with: {workspace.engine.program} cp {workspace.name}:PATH ."
        )
        raise error
    if not (workspace.config_file or workspace.folder_id_file.exists()):
        error.hint = "Run this in your project's folder. `pibox list` shows those that have a box."
        raise error


def copy(workspace: Workspace, request: Request) -> list[tuple[str, str]]:
    """Returns where each source was, and where its copy is."""
    if request.is_out:
        copies = _copy_out(workspace, request.sources, request.destination or ".")
        return [(BOX + source, each) for source, each in zip(request.sources, copies, strict=True)]
    copies = _copy_in(workspace, request.sources, request.destination)
    return [(os.path.abspath(source), BOX + each) for source, each in zip(request.sources, copies, strict=True)]


def with_files_for_pi(workspace: Workspace, argv: list[str]) -> list[str]:
    """Copies each @FILE that the box does not have at that path, and returns the command with the copies."""

    def is_missing(path: str) -> bool:
        if not Path(os.path.abspath(path)).is_relative_to(workspace.root):
            return os.path.isfile(path)
        return os.path.isabs(path) and _workspace_in_box(workspace) != workspace.root and os.path.isfile(path)

    named = {word: os.path.expanduser(word[1:]) for word in argv if word.startswith("@")}
    if folder := next((each for each in named.values() if os.path.isdir(each) and not workspace.holds(Path(each))), ""):
        raise BadInput("usage", f"{folder} is a folder, and pi takes only files.", f"Run: {advise('cp', folder)}")
    files = {word: path for word, path in named.items() if is_missing(path)}
    if not files:
        return argv
    copies = _copy_in(workspace, list(files.values()), f"/tmp/pibox-{os.urandom(4).hex()}/", numbered=True)
    words = {word: f"@{each}" for word, each in zip(files, copies, strict=True)}
    return [words.get(word, word) for word in argv]


def _copy_in(workspace: Workspace, paths: list[str], destination: str | None, *, numbered: bool = False) -> list[str]:
    hidden = _hidden_among(workspace, paths)
    destination = INBOX if destination is None else _translated(workspace, destination)
    request = {
        "names": [os.path.basename(os.path.abspath(each)) or "root" for each in paths],
        "folder": _folder(workspace),
        "destination": destination,
        "numbered": numbered or destination.rstrip("/") in (INBOX, f"{BOX_HOME}/inbox"),
    }
    box = _box(workspace)
    try:
        with box.stream(*box.command("copy.take"), stdin=True, bulk=True) as taking:
            taking.stdin.write(json.dumps(request).encode() + b"\n")
            copying.send(paths, taking.stdin, hidden)
            answer = taking.stdout.readline(2**20)
    except EntryError as error:
        raise StepFailed("copy", str(error), unchanged=True) from None
    return list(map(str, json.loads(answer)))


def _copy_out(workspace: Workspace, paths: list[str], destination: str) -> list[str]:
    """The names are those that the user typed. The box has no say in them."""
    names = [posixpath.basename(posixpath.normpath(each)) for each in paths]
    names = ["box" if name in ("", ".", "..", "~") else name for name in names]
    box, there = _box(workspace), [_translated(workspace, each) for each in paths]
    try:
        targets = copying.places(names, os.path.join(os.getcwd(), destination), numbered=False)
        with box.stream(*box.command("copy.give", _folder(workspace), *there), bulk=True) as giving:
            try:
                copying.receive(giving.stdout, targets)
            except EntryError:
                if giving.stdout.read(1) or not giving.wait():  # otherwise the box says why
                    raise
    except EntryError as error:
        raise StepFailed("copy", str(error), unchanged=True) from None
    return targets


def _box(workspace: Workspace) -> Exec:
    def explain(done: Done) -> StepFailed:
        workspace.machine.require()
        if done.status == OTHER_PROTOCOL:
            return OtherProtocol()
        reason = done.stderr_tail.removesuffix(f"\ncommand terminated with exit code {done.status}")  # kubectl's
        hint = "A relative path starts in the project's folder, and box:~/ in the box's home. No pattern is expanded."
        return StepFailed("copy", f"In the box: {reason}", hint, unchanged=True)

    return box_target_of(workspace).as_user().within("env", f"HOME={BOX_HOME}")._replace(explain=explain)


def _hidden_among(workspace: Workspace, paths: Sequence[str]) -> list[str]:
    """Returns the hidden paths inside these folders. Refuses a path that is hidden, or that the agent has misled."""
    project, inside = trust.last_approved(workspace), []
    for path in paths:
        real = Path(os.path.realpath(path))
        if workspace.agent_can_change(Path(os.path.abspath(path))) and not workspace.holds(real):
            message = f"{path} is a link to {real}, and the agent may have made it."
            raise BadInput("usage", message, "If you mean that file, name it by its own path.")
        for hidden in (workspace.root / each for each in project.hidden):
            if real.is_relative_to(hidden):
                raise BadInput("usage", f"{path} is hidden from the box.", "To change that, edit box.hide.")
            if hidden.is_relative_to(real) and hidden.exists():
                console.note(f"{hidden} is hidden from the box, so it is left out.")
                inside.append(str(hidden))
    return inside


def _workspace_in_box(workspace: Workspace) -> Path:
    return Path(POD_WORKSPACE) if workspace.cluster else workspace.folder


def _folder(workspace: Workspace) -> str:
    """Returns where a relative path in the box starts."""
    return _translated(workspace, os.getcwd() if workspace.holds(Path.cwd()) else str(workspace.root))


def _translated(workspace: Workspace, path: str) -> str:
    """The user's shell has turned ~ and $PWD into paths of this machine."""
    for here, there in ((workspace.root, _workspace_in_box(workspace)), (Path.home(), Path(BOX_HOME))):
        if Path(path).is_relative_to(here):
            return str(there / Path(path).relative_to(here)) + "/" * path.endswith("/")
    return path
