"""The user's own npm registry and its token. A workspace's .npmrc is never read: the agent can write it."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pibox.core import inputs
from pibox.core.errors import BadInput
from pibox.project.workspace import Workspace

ADDRESS = re.compile(r"(@[^:]+:)?registry|proxy|https-proxy|noproxy")
LOGIN = re.compile(r"//.+:(_authToken|_auth|_password|username|email)")


@dataclass(frozen=True)
class Npmrc:
    public: str
    secret: str  # reaches a build only as a secret mount

    def redact(self, text: str) -> str:
        for line in self.secret.splitlines():
            if len(value := line.partition("=")[2]) >= 8:
                text = text.replace(value, "***")
        return text

    def redact_errors(self, answers: dict[str, Any]) -> dict[str, Any]:
        """Removes the token from each package's error message."""
        for error in (one["error"] for one in answers.values() if "error" in one):
            error["message"] = self.redact(error["message"])
        return answers


def _variables() -> dict[str, str]:
    return {
        name.lower().removeprefix("npm_config_").replace("_", "-"): value
        for name, value in os.environ.items()
        if name.lower().startswith("npm_config_") and value
    }


def npmrc_file() -> Path:
    return Path(inputs.read(_variables).get("userconfig", "~/.npmrc")).expanduser()


def read_npmrc(workspace: Workspace) -> Npmrc:
    file, variables = inputs.watch(npmrc_file()), inputs.read(_variables)
    settings = _parse(file) if file.is_file() and not workspace.holds(file) else {}
    settings |= {key: value for key, value in variables.items() if ADDRESS.fullmatch(key)}
    public, secret = "", ""
    for key, value in sorted(settings.items()):
        if LOGIN.fullmatch(key) or (ADDRESS.fullmatch(key) and re.search(r"//[^/]*@", value)):
            secret += f"{key}={value}\n"
        elif ADDRESS.fullmatch(key):
            public += f"{key}={value}\n"
    return Npmrc(public, secret)


def _parse(file: Path) -> dict[str, str]:
    """Reads an .npmrc and expands its variables. Values keep their quotes and comments, which npm parses."""
    try:
        text = file.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise BadInput("npmrc", f"{file} is not UTF-8 text, so npm cannot read it.", "Save it as UTF-8.") from None
    text = re.sub(r"\$\{(\w+)\??\}", lambda match: inputs.variable(match[1]) or "", text)
    pairs = (line.partition("=") for line in text.splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs if value.strip()}
