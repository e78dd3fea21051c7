"""Parses the config's values that have a syntax of their own: sources, allowed hosts, mounts and ports."""

import ipaddress
import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from pibox.core.paths import BOX_HOME
from pibox.project.workspace import covered_by

SOURCE_FORMS = "npm:name[@range], git:host/owner/repo[@ref], a git URL[#ref], or ./folder"
NPM_RANGE = r"[\w^~<>=*][\w^~<>=*|.+ -]*"
_NPM = re.compile(rf"npm:((?:@[\w~][\w.~-]*/)?[A-Za-z0-9~][\w.~-]*)(?:@({NPM_RANGE}))?", re.ASCII)
_URL = re.compile(r"(?:https?|ssh|git|file)://[^/]*/")
_LOGIN = re.compile(r"https?://[^/]+@|\w+://[^/:]*:[^/]+@")  # for ssh, a user name alone is no secret
_SCP = re.compile(r"\w[\w.-]*@(\w[\w.-]*):")
_SHORT = re.compile(r"\w[\w-]*[.:][\w.:-]+/(?=[^/]+/.)")
DEFAULT_PORTS = (80, 443)
DESTINATION_FORMS = (
    'a host name such as "github.com", a domain such as ".example.com", or an IP address, with an optional :PORT'
)
Address = ipaddress.IPv4Address | ipaddress.IPv6Address
VOLUME_NAME = r"[a-zA-Z0-9][a-zA-Z0-9_.-]+"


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
        raise ValueError(f"must be {SOURCE_FORMS}")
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
        raise ValueError(f"must be {SOURCE_FORMS}")
    return Git(address[: start.end()] + path, ref or None)


class Destination(NamedTuple):
    host: str  # in lower case. A leading dot includes subdomains
    port: int | None

    @property
    def ports(self) -> tuple[int, ...]:
        return (self.port,) if self.port else DEFAULT_PORTS

    @property
    def address(self) -> Address | None:
        with suppress(ValueError):
            return ipaddress.ip_address(self.host)
        return None

    @property
    def is_on_loopback(self) -> bool:
        return self.host in ("localhost", "127.0.0.1", "::1")

    def takes(self, host: str, port: int) -> bool:
        is_below = self.host.startswith(".") and f".{host}".endswith(self.host)
        return port in self.ports and (host == self.host or is_below)

    def __str__(self) -> str:
        return (f"[{self.host}]" if ":" in self.host else self.host) + (f":{self.port}" if self.port else "")


def parse_destination(text: str) -> Destination:
    if text.startswith("*."):
        raise ValueError(f'starts with *. To allow a domain and its subdomains, write "{text[1:]}"')
    if re.fullmatch(r"[0-9a-f.:]+/\d+", text):
        raise ValueError("is a range of addresses, which pibox does not support. List each address or name")
    match = re.fullmatch(r"(?:\[([0-9a-f:.]+)\]|(\.?[\w-]+(?:\.[\w-]+)*)\.?)(?::(\d{1,5}))?", text.lower(), re.ASCII)
    if not match or not 0 < int(match[3] or 1) < 2**16 or len(text) > 260 or text.startswith("-"):
        raise ValueError(f"must be {DESTINATION_FORMS}. Leave out the scheme and the path")
    found = Destination(match[1] or match[2], int(match[3]) if match[3] else None)
    if found.address:
        return found._replace(host=str(getattr(found.address, "ipv4_mapped", None) or found.address))
    if match[1] or re.fullmatch(r"(.*\.)?(\d+|0x[0-9a-f]*)", found.host):
        raise ValueError("looks like an IP address, but is not a complete one")
    return found


def destination_of(url: str) -> Destination:
    """Returns the host and the port of an http or https address."""
    parts = urlsplit(url)
    return Destination(parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80))


@dataclass(frozen=True)
class MountEntry:
    source: str
    target: str
    read_only: bool

    @property
    def is_volume(self) -> bool:
        return re.fullmatch(VOLUME_NAME, self.source) is not None


def parse_mount(text: str) -> MountEntry:
    match = re.fullmatch(r"(.+?):(~?/[^:]*)(?::(ro|rw))?", text)
    if not match:
        raise ValueError("must be SOURCE:/path/in/the/box, optionally followed by :ro or :rw")
    target = "/" + posixpath.normpath(re.sub("^~", BOX_HOME, match[2])).lstrip("/")
    if covered := covered_by(target):
        raise ValueError(f"would be mounted over the box's own {covered}")
    return MountEntry(match[1], target, match[3] == "ro")


class Ports(NamedTuple):
    host: int
    box: int


def parse_ports(given: object) -> Ports:
    match = re.fullmatch(
        r"(?:(?:127\.0\.0\.1|localhost):(?=\d+:))?(?:(\d{1,5}):)?(\d{1,5})(?:/tcp)?", str(given), re.ASCII
    )
    if not match or not all(0 < int(number) < 2**16 for number in match.groups("1")):
        raise ValueError('must be a TCP port such as 8080, or "HOST_PORT:BOX_PORT". Both ends are on loopback')
    return Ports(int(match[1] or match[2]), int(match[2]))
