"""Where a package comes from."""

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

FORMS = "npm:name[@range], git:host/owner/repo[@ref], a git URL[#ref], or ./folder"
NPM_RANGE = r"[\w^~<>=*][\w^~<>=*|.+ -]*"
_NPM = re.compile(rf"npm:((?:@[\w~][\w.~-]*/)?[A-Za-z0-9~][\w.~-]*)(?:@({NPM_RANGE}))?", re.ASCII)
_URL = re.compile(r"(?:https?|ssh|git|file)://[^/]*/")
_LOGIN = re.compile(r"https?://[^/]+@|\w+://[^/:]*:[^/]+@")  # for ssh, a user name alone is no secret
_SCP = re.compile(r"\w[\w.-]*@(\w[\w.-]*):")
_SHORT = re.compile(r"\w[\w-]*[.:][\w.:-]+/(?=[^/]+/.)")


@dataclass(frozen=True)
class Npm:
    name: str
    range: str

    @property
    def spec(self) -> str:
        return f"{self.name}@{self.range}"


@dataclass(frozen=True)
class Git:
    url: str
    ref: str | None  # None follows the remote's HEAD

    @property
    def local_path(self) -> Path | None:
        return Path("/" + unquote(self.url.split("/", 3)[3])) if self.url.startswith("file://") else None

    @property
    def repository(self) -> str:
        """The repository as host/path, which is how pi identifies a git package."""
        scp = _SCP.match(self.url)
        parts = urlsplit(f"ssh://{scp[1]}/{self.url[scp.end() :]}" if scp else self.url)
        return f"{parts.hostname or ''}/{parts.path.strip('/').removesuffix('.git')}"


@dataclass(frozen=True)
class Folder:
    path: str


Source = Npm | Git | Folder


def parse_source(text: str) -> Source:
    text = text.strip()
    if text.startswith("npm:"):
        if not (match := _NPM.fullmatch(text)):
            raise ValueError("must be npm:name or npm:name@range")
        return Npm(match[1], match[2] or "latest")
    if text in (".", "..") or text.startswith(("./", "../", "/", "~/")):
        return Folder(text)
    return _parse_git(text)


def name_for(source: Source, path: str | None = None) -> str:
    """Returns a name for a package when the user gives none."""
    whole = path or identity(source)
    last = re.sub(r"\.[cm]?[jt]s$", "", re.sub(r"/index\.[jt]s$", "", whole.rstrip("/")).rpartition("/")[2])
    return re.sub(r"[^a-z0-9._-]+", "-", last.lower()).lstrip("._-")[:100] or "package"


def identity(source: Source) -> str:
    return source.name if isinstance(source, Npm) else source.repository if isinstance(source, Git) else source.path


def _parse_git(text: str) -> Git:
    prefixed = text.startswith("git:") and not text.startswith("git://")
    address = (text.removeprefix("git:") if prefixed else text).removeprefix("git+")
    if prefixed and _SHORT.match(address) and not _URL.match(address):
        address = f"https://{address}"
    start = _URL.match(address) or _SCP.match(address)
    if not start or re.search(r"[\x00-\x1f]", address):
        raise ValueError(f"must be {FORMS}")
    if _LOGIN.match(address):
        raise ValueError(
            "contains a login, which would end up in pibox.lock. Give the login to git's credential helper instead"
        )
    try:
        scheme = urlsplit(address).scheme
    except ValueError:
        raise ValueError("must be a git URL with a valid host name") from None
    if scheme == "file" and "%00" in address:
        raise ValueError("must be a path without a NUL character")
    path, separator, ref = address[start.end() :].partition("#" if "#" in address or scheme == "file" else "@")
    if not path or (separator and not re.fullmatch(r"\w[^\s~^:?*\[\\]*", ref)):
        raise ValueError(f"must be {FORMS}")
    return Git(address[: start.end()] + path, ref or None)
