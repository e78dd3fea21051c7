"""Copies pi's files from a folder on the host, or from another volume. The source is only read."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

from pibox.core.errors import BadInput, StepFailed
from pibox.core.paths import BOX_HOME, user_path
from pibox.core.streams import blocks
from pibox.project.config.mounts import VOLUME_NAME
from pibox.project.workspace import Workspace
from pibox.system.engine.docker_cli import Engine
from pibox.system.exec import LONG
from pibox.targets.container.volume.helper import Helper, VolumeOperation
from pibox_entry.protocol import EntryError
from pibox_entry.transfer.send import Sender
from pibox_entry.transfer.supplied import NOTHING, Supplied


def parse_map(texts: list[str]) -> list[list[str]]:
    pairs = []
    for text in texts:
        if not (match := re.fullmatch(r"(.+?)=([/~.].*)", text)):
            raise BadInput("usage", f"--map {text} is not OLD=NEW.", "For example: --map /workspace=$PWD")
        old, new = (os.path.expanduser(part) for part in match.groups())
        pairs.append([old.rstrip("/\\"), os.path.abspath(new)])
    return pairs


def locate(engine: Engine, source: str, own_volume: str) -> Path | str:
    """Returns the source as a folder, or as the name of a volume."""
    folder, is_name = user_path(source), re.fullmatch(VOLUME_NAME, source)
    if is_name and engine.api.volume(source):
        if source == own_volume:
            raise BadInput("usage", f"{source} is this box's own volume.", "Name another volume, or a folder.")
        if folder.is_dir():
            hint = f"For the folder, write ./{source}. For the volume, run this from another folder."
            raise BadInput("usage", f"{source} is both a volume and a folder here.", hint)
        return source
    if not folder.is_dir():
        hint = f"See `{engine.program} volume ls`, or name a folder such as ~/.pi."
        raise BadInput("usage", f"{source} is neither a folder nor a Docker volume.", hint)
    return folder.absolute()


@dataclass
class Import(VolumeOperation):
    kind = "import"

    variables: dict[str, str]
    is_staged: bool = False

    def settle(self) -> str:
        if self.on.api.volume(self.volume):
            helper = replace(self.helper, env=self.variables)
            helper.writing.call("transfer.conclude", timeout=LONG, is_staged=self.is_staged)
        return "Every file was imported." if self.is_staged else "Nothing was imported."


def copy_in(
    helper: Helper,
    source: Path | str,
    pairs: list[list[str]],
    workspace: Workspace,
    *,
    dry_run: bool,
    supplied: Supplied = NOTHING,
) -> dict[str, Any]:
    send = (
        partial(_send_volume, Helper(helper.engine, helper.image, source), pairs, supplied)
        if isinstance(source, str)
        else _folder(source, pairs, workspace, supplied)
    )
    if dry_run:
        return _stage(helper, send, dry_run=True)
    with Import(workspace.name, str(helper.volume), helper.image, dict(helper.env)).running(helper.engine) as operation:
        outcome = _stage(helper, send, dry_run=False)
        operation.record(is_staged=True)
    return outcome


def _stage(helper: Helper, send: Callable[[IO[bytes]], None], *, dry_run: bool) -> dict[str, Any]:
    place, options = (helper.reading, ["dry-run"]) if dry_run else (helper.writing, [])
    with place.stream(*place.command("transfer.stage", *options), stdin=True) as receiver:
        send(receiver.stdin)
        receiver.end_input()
        answer = receiver.stdout.read()
    return dict(json.loads(answer))


def _folder(
    source: Path, pairs: list[list[str]], workspace: Workspace, supplied: Supplied
) -> Callable[[IO[bytes]], None]:
    try:
        # The agent can plant links in the workspace, so there they must not lead out of the source.
        confined = workspace.agent_can_change(source)
        return Sender(str(source), pairs, BOX_HOME, confined=confined, supplied=supplied).send
    except EntryError as error:
        raise StepFailed("import", f"{source}: {error}", unchanged=True) from None


def _send_volume(source: Helper, pairs: list[list[str]], supplied: Supplied, sink: IO[bytes]) -> None:
    place = source.reading
    with place.stream(*place.command("transfer.send", json.dumps(pairs)), stdin=True) as sender:
        sender.stdin.write(json.dumps(supplied).encode())
        sender.end_input()
        sink.writelines(blocks(sender.stdout, f"Reading {source.volume}"))
