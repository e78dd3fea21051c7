"""What the user has answered at a first start, so that nothing is asked twice."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from pibox.core.files import write_atomically
from pibox.core.paths import state_folder
from pibox.project.workspace import Workspace

# About the user. SOURCE is the old pi that they have moved in from, with its --map, and is None until that has worked.
MOVE_IN, SOURCE, CREDENTIAL = "move in", "source", "credential"
INIT = "init"  # about a project


def _file(workspace: Workspace | None) -> Path:
    return (workspace.state if workspace else state_folder()) / "answers.json"


def _all(workspace: Workspace | None) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(_file(workspace).read_bytes()))
    return {}


def given(question: str, workspace: Workspace | None = None) -> Any:
    return _all(workspace).get(question)


def remember(question: str, answer: object, workspace: Workspace | None = None) -> None:
    write_atomically(_file(workspace), json.dumps(_all(workspace) | {question: answer}).encode())
