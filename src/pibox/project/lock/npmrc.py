"""The user's own npm config. A workspace's .npmrc is never read: the agent can write it."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pibox.core import inputs
from pibox.core.errors import BadInput
from pibox.core.files import read_limited
from pibox.core.paths import user_path
from pibox.project.certificates import CERTIFICATE
from pibox.project.workspace import Workspace
from pibox_entry.urls import without_login
from pibox_entry.vendor.npm import AGE_KEYS, EXEMPT_KEY, FILE_LINE

ADDRESS = re.compile(r"(@[^:]+:)?registry|proxy|https-proxy|noproxy")
LOGIN = re.compile(r"//.+:(_authToken|_auth|_password|username|email)")
CLIENT_FILE = re.compile(r"//.+:(certfile|keyfile)")
TLS = ("ca", "cafile", "cert", "key")
SIZE_LIMIT = 2**20
# What JavaScript's trim() removes.
_SPACE = " \t\n\v\f\r\xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff" + "".join(map(chr, range(0x2000, 0x200B)))
_VARIABLE = re.compile(r"(?<!\\)(\\*)(\$\{([^${}?]+)\??\})")


@dataclass(frozen=True)
class Npmrc:
    public: str
    secret: str  # reaches a build only as a secret mount

    def redact(self, text: str) -> str:
        for line in self.secret.splitlines():
            if len(value := _unquoted(line.partition("=")[2])) >= 8:
                text = text.replace(value, "***")
        return text

    def redact_errors(self, answers: dict[str, Any]) -> dict[str, Any]:
        """Removes the token from each package's error message."""
        for error in (one["error"] for one in answers.values() if "error" in one):
            error["message"] = self.redact(error["message"])
        return answers


def _variables() -> dict[str, str]:
    found = inputs.variables_starting_with("npm_config_").items()
    return {name.lower().removeprefix("npm_config_").replace("_", "-"): value for name, value in found if value}


def npmrc_file() -> Path:
    return user_path(_variables().get("userconfig", "~/.npmrc"))


def _settings(workspace: Workspace) -> dict[str, str]:
    file, variables = inputs.watch(npmrc_file()), _variables()
    settings = _parse(file) if file.is_file() and not workspace.holds(file) else {}
    return settings | {key: value for key, value in variables.items() if _is_used(key) and not LOGIN.fullmatch(key)}


def _is_used(key: str) -> bool:
    return key in (*TLS, *AGE_KEYS, EXEMPT_KEY) or any(
        pattern.fullmatch(key) for pattern in (ADDRESS, LOGIN, CLIENT_FILE)
    )


def age_settings(workspace: Workspace) -> dict[str, str]:
    return {key: value for key, value in _settings(workspace).items() if key in AGE_KEYS}


def exempt_from_age(workspace: Workspace) -> list[str]:
    return _settings(workspace).get(EXEMPT_KEY, "").replace(",", " ").split()


def read_npmrc(workspace: Workspace) -> Npmrc:
    settings = _settings(workspace)
    public, secret = _authorities(settings, workspace), ""
    for key, value in sorted(settings.items()):
        name = json.dumps(key).replace("=", r"\u003d") if "=" in key else _quoted(key)
        line = f"{name}={_quoted(value)}\n"
        if CLIENT_FILE.fullmatch(key):
            secret += f"{FILE_LINE}{json.dumps({'key': key, 'content': _named_file(key, value, workspace)})}\n"
        elif (
            key in ("cert", "key") or LOGIN.fullmatch(key) or (ADDRESS.fullmatch(key) and re.search(r"//[^/]*@", value))
        ):
            secret += line
            if key.endswith("registry"):  # without this, a stranger would look in the default registry
                public += f"{name}={_quoted(without_login(value))}\n"
        elif ADDRESS.fullmatch(key):
            public += line
    return Npmrc(public, secret)


def _authorities(settings: dict[str, str], workspace: Workspace) -> str:
    """Returns a `ca` line, because a build cannot open the file that `cafile` names."""
    text = _named_file("cafile", settings["cafile"], workspace) if "cafile" in settings else ""
    blocks = CERTIFICATE.findall((text or settings.get("ca", "")).encode("utf-8", "replace"))
    pem = b"\n".join(blocks).decode()
    return f"ca={json.dumps(pem)}\n" if pem else ""


def _named_file(key: str, path: str, workspace: Workspace) -> str:
    """As for npm, a missing file counts as an empty one."""
    file = user_path(path).absolute()
    if workspace.agent_can_change(file):
        message = f"{key} in your npm config names {file}, which the agent can change, as it is in the workspace."
        raise BadInput("npmrc", message, "Move the file out of the workspace, and give its whole path.")
    return (read_limited(inputs.watch(file), 1, "npmrc") or b"").decode("utf-8", "replace")


def _parse(file: Path) -> dict[str, str]:
    """Returns the settings that pibox uses from an .npmrc, as npm reads them. An unset variable is taken as empty."""
    values: dict[str, list[str]] = {}
    lists = set()
    for line in re.split(r"[\r\n]+", _text_of(file)):
        if re.fullmatch(r"\[[^\]]*\]", line.rstrip(_SPACE)):
            break  # npm takes no setting from a section, and a section lasts until the next one
        name, _, value = line.partition("=")
        key = _unquoted(name)  # empty for a comment
        if key.endswith("[]"):
            lists.add(key := key.removesuffix("[]"))
        if key not in lists:
            values[key] = []
        values.setdefault(key, []).append(_unquoted(value).strip(_SPACE))
    settings = {_expanded(key): ",".join(items) for key, items in values.items()}
    wanted = {key: _expanded(text) for key, text in settings.items() if _is_used(key)}
    return {key: value for key, value in wanted.items() if value.strip()}


def _text_of(file: Path) -> str:
    with file.open("rb") as stream:
        content = stream.read(SIZE_LIMIT + 1)
    if len(content) > SIZE_LIMIT:
        raise BadInput("npmrc", f"{file} is over the limit of 1 MiB.", "Remove what npm does not need from it.")
    if b"\0" in content:  # as in UTF-16
        raise BadInput("npmrc", f"{file} is not UTF-8 text, so npm cannot read it.", "Save it as UTF-8.")
    return content.decode("utf-8", "replace")


def _unquoted(text: str) -> str:
    """Reads a key or a value. In quotes it is JSON if it can be. Without them, ; and # start a comment."""
    text = text.strip(_SPACE)
    if not text.startswith(("'", '"')) or text[0] != text[-1]:
        return re.sub(r"(?s)\\([\\;#])|[;#].*", r"\1", text).strip(_SPACE)
    text = text[1:-1] if text.startswith("'") else text
    if text.lstrip().startswith('"'):
        with suppress(ValueError):
            return str(json.loads(text))
    return text


def _expanded(text: str) -> str:
    """Replaces each ${NAME}, unless an odd number of backslashes escapes it."""

    def replacement(found: re.Match[str]) -> str:
        pairs, is_escaped = divmod(len(found[1]), 2)
        return found[1][:pairs] + (found[2] if is_escaped else inputs.variable(found[3]) or "")

    return _VARIABLE.sub(replacement, text)


def _quoted(text: str) -> str:
    """Writes a key or a value so that npm reads it back unchanged."""
    text = _VARIABLE.sub(r"\1\1\\\2", text)
    is_plain = text.isprintable() and text == text.strip() and not re.search(r"""["';#\\]""", text)
    return text if is_plain else json.dumps(text)
