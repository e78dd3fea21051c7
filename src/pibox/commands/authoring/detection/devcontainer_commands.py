"""Turns the commands that a new dev container runs into box.on_create."""

import re
import shlex
from typing import Any

from pibox.commands.authoring.detection.findings import Findings, Unusable

KEYS = ("onCreateCommand", "updateContentCommand", "postCreateCommand")  # in the order in which they run
WORKSPACE = "${containerWorkspaceFolder}"
OWN_FOLDERS = r"(?<![\w./-])(/workspaces?|/home/(vscode|node|codespace))(?![\w.-])"
STARTS = r"(?m)(^|[;&|(]|\bthen\b|\bdo\b) *"
OBSTACLES = {
    r"\$\{(localEnv|env):": "It uses a variable of your machine, which a repository cannot ask for.",
    r"\$\{(containerEnv:|(local|container)Workspace|devcontainerId)": "Only a dev container has its variables.",
    rf"{STARTS}(sudo|apt|apt-get) ": "It needs root, which nothing in a box has. Use image.apt or image.run.",
    rf"{STARTS}(mise|asdf|nvm|pyenv|rustup) ": "It needs a version manager. The box gets its tools from [tools].",
    rf"{STARTS}docker[ -]": "A box cannot run Docker. A database or another server belongs in [services].",
    OWN_FOLDERS: "It names a folder of the dev container. Add the command for a box to box.on_create.",
}


def read(found: Findings, file: str, content: dict[str, Any]) -> None:
    for key in (key for key in KEYS if key in content):
        given = content[key]
        parts = {f"{key}.{name}": each for name, each in given.items()} if isinstance(given, dict) else {key: given}
        for part, each in parts.items():
            with found.trying(file, part):
                command = _for_bash(each)
                if reason := next((why for pattern, why in OBSTACLES.items() if re.search(pattern, command)), None):
                    raise Unusable(reason)
                found.set(file, ("box", "on_create"), command)


def _for_bash(command: object) -> str:
    """A command starts in the workspace, so until it changes its folder, $PWD names the workspace."""
    if isinstance(command, list) and all(isinstance(word, str) for word in command):  # run with no shell
        return " ".join(map(_quoted, command))
    if not isinstance(command, str):
        raise Unusable("It must be text in quotes, or a list of words.")
    before_the_last = command.rpartition(WORKSPACE)[0]
    if re.search(r"'|\b(cd|pushd) (?!\"?$)", before_the_last):
        return command
    return command.replace(WORKSPACE, "${PWD}")


def _quoted(word: str) -> str:
    return '"$PWD"'.join(shlex.quote(piece) if piece else "" for piece in word.split(WORKSPACE)) or "''"
