"""Turns seal.allow into hosts. A group such as @npm stands for the registry that the user's tools really use."""

import configparser
import ipaddress
import re
import sys
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from pibox.core import inputs
from pibox.core.errors import BadInput
from pibox.core.files import read_limited
from pibox.core.paths import config_folder
from pibox.image.tools import WITH_PIS_NODE
from pibox.project.approved import ApprovedProject
from pibox.project.config import providers
from pibox.project.config.entries import Destination, parse_destination
from pibox.project.lock.npmrc import read_npmrc
from pibox.project.workspace import Workspace
from pibox_entry.urls import without_login
from pibox_entry.vendor.npm import FILE_LINE

Ask = Callable[[str], str]  # runs a shell script in the box's image
URL = r"https?://[^\s,|\"']+"
# Each script prints a tool's default addresses, or nothing if the box lacks the tool.
DEFAULTS = {
    "npm": f"{WITH_PIS_NODE} npm config get registry",
    "pip": """/usr/bin/python3 -m pip config get global.index-url 2>/dev/null || /usr/bin/python3 -c '
from pip._internal.models.index import PyPI
print(PyPI.simple_url, "https://" + PyPI.file_storage_domain)'""",
    "go": "! command -v go >/dev/null || echo $(go env GOPROXY) https://$(go env GOSUMDB | sed 's/+.*//')",
    # cargo names its index only in an error. It downloads from another host of the same domain.
    "cargo": r"""cargo new --lib asking --vcs none >/dev/null 2>&1 && cd asking && echo 'any = "*"' >>Cargo.toml
unset http_proxy https_proxy all_proxy HTTP_PROXY HTTPS_PROXY ALL_PROXY
CARGO_NET_RETRY=0 cargo fetch 2>&1 | sed -n 's|.*resolve host: [^.]*\([a-z0-9.-]*\).*|https://\1|p' | head -n 1""",
}
Network = ipaddress.IPv4Network | ipaddress.IPv6Network
# This network, private, shared (as Tailscale's), loopback, link-local, multicast and reserved.
INNER = (
    *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12", "192.0.0.0/24"),
    *("192.168.0.0/16", "224.0.0.0/3", "::/127", "64:ff9b:1::/48", "fc00::/7", "fe80::/10", "fec0::/10", "ff00::/8"),
)


class RegistryMirror(NamedTuple):
    """What the user's own config says for one tool."""

    urls: list[str]
    variables: dict[str, str]  # that point the tool in the box to it. `mirror_variables` removes any login
    needs_default: bool


def tool_of(entry: str) -> str | None:
    return next((tool for tool in DEFAULTS if entry == f"@{tool}"), None)


def hosts(tool: str, workspace: Workspace, ask: Ask) -> list[Destination]:
    mirror = _mirror(tool, workspace)
    defaults = re.findall(URL, ask(DEFAULTS[tool])) if mirror.needs_default else []
    if mirror.needs_default and not defaults:
        hint = "Add it under [tools], or list the registry's hosts in seal.allow."
        raise BadInput("config", f"@{tool} stands for the registry that {tool} uses, but the box has no {tool}.", hint)
    if tool == "go" and mirror.urls:
        defaults = defaults[-1:]  # the checksum database
    try:
        return [parse_destination(urlsplit(without_login(url)).netloc) for url in (*defaults, *mirror.urls)]
    except ValueError as error:
        raise BadInput("config", f"A registry in your own config of {tool} {error}.") from None


def box_variables(project: ApprovedProject) -> dict[str, str]:
    """Returns the variables that point each allowed tool to the user's mirror. The config's own take priority."""
    config = project.config
    tools = [tool for tool in DEFAULTS if config.seal and f"@{tool}" in config.seal.allow]
    return {
        name: value
        for name, value in mirror_variables(tools, project.workspace).items()
        if name not in map(str.upper, config.image.env | config.box.env)
    }


def mirror_variables(tools: Iterable[str], workspace: Workspace) -> dict[str, str]:
    variables = (each for tool in tools for each in _mirror(tool, workspace).variables.items())
    return {name: without_login(value) for name, value in variables if value}


def _mirror(tool: str, workspace: Workspace) -> RegistryMirror:
    return _npm(workspace) if tool == "npm" else {"pip": _pip, "go": _go, "cargo": _cargo}[tool]()


def _npm(workspace: Workspace) -> RegistryMirror:
    npmrc = read_npmrc(workspace)
    lines = (line for line in (npmrc.public + npmrc.secret).splitlines() if not line.startswith(FILE_LINE))
    settings = dict(line.split("=", 1) for line in lines)
    named = {key: re.findall(URL, value)[:1] for key, value in settings.items() if key.endswith("registry")}
    main = "".join(named.get("registry", []))
    return RegistryMirror([url for urls in named.values() for url in urls], {"NPM_CONFIG_REGISTRY": main}, not main)


def _pip() -> RegistryMirror:
    config = configparser.RawConfigParser(strict=False)
    try:
        config.read(map(inputs.watch, _pip_files()), "utf-8-sig")
    except (configparser.Error, UnicodeDecodeError):
        raise BadInput("config", "One of your pip.conf files cannot be read.", "See: pip config list") from None
    filed = [(key.replace("_", "-"), value) for table in config.values() for key, value in table.items()]

    def values(key: str, *variables: str) -> list[str]:
        """Returns them with the one that applies last."""
        return [*(value for name, value in filed if name == key), *filter(None, map(inputs.variable, variables))]

    indexes = re.findall(URL, " ".join(values("index-url", "UV_INDEX_URL", "UV_DEFAULT_INDEX", "PIP_INDEX_URL")))
    extras = re.findall(URL, " ".join(values("extra-index-url", "PIP_EXTRA_INDEX_URL")))
    variables = {
        **dict.fromkeys(("PIP_INDEX_URL", "UV_DEFAULT_INDEX"), "".join(indexes[-1:])),
        **dict.fromkeys(("PIP_EXTRA_INDEX_URL", "UV_EXTRA_INDEX_URL"), " ".join(extras)),
        "PIP_TRUSTED_HOST": " ".join(" ".join(values("trusted-host", "PIP_TRUSTED_HOST")).split()),
    }
    return RegistryMirror([*indexes, *extras], variables, not indexes)


def _pip_files() -> list[Path]:
    files = [Path("/etc/pip.conf"), Path.home() / ".pip/pip.conf", config_folder().with_name("pip") / "pip.conf"]
    return [*files, _settings_folder() / "pip/pip.conf"]


def _settings_folder() -> Path:
    return Path.home() / "Library/Application Support" if sys.platform == "darwin" else config_folder().parent


def _go() -> RegistryMirror:
    filed = dict(re.findall(r"(?m)^(\w+)=(.*?)\r?$", _text_of(_settings_folder() / "go/env")))
    variables = {name: inputs.variable(name) or filed.get(name, "") for name in ("GOPROXY", "GOSUMDB", "GONOSUMDB")}
    urls, checksums = re.findall(URL, variables["GOPROXY"]), variables["GOSUMDB"]
    if urls and checksums not in ("", "off"):
        urls += re.findall(URL, checksums) or [f"https://{checksums.partition('+')[0]}"]
    return RegistryMirror(urls, variables, not (urls and checksums))


def _cargo() -> RegistryMirror:
    file = Path(inputs.variable("CARGO_HOME") or Path.home() / ".cargo") / "config.toml"
    try:
        config = tomllib.loads(_text_of(file))
        name = config.get("source", {}).get("crates-io", {}).get("replace-with")
        source = config.get("source", {}).get(name, {}) | config.get("registries", {}).get(name, {})
        index = str(source.get("registry") or source.get("index") or "")
    except (tomllib.TOMLDecodeError, AttributeError, TypeError):
        raise BadInput("config", f"{file} cannot be read.", "Check it with: cargo fetch") from None
    urls = re.findall(URL, index)
    return RegistryMirror(urls, {"PIBOX_CARGO_MIRROR": index if urls else ""}, not urls)


def _text_of(file: Path) -> str:
    return (read_limited(inputs.watch(file), 1, "config") or b"").decode("utf-8-sig", "replace")


def forbidden(allowed: Iterable[Destination]) -> list[Network]:
    """Returns the private networks that an allowed name must not resolve to, minus the allowed addresses."""
    networks = list(map(ipaddress.ip_network, INNER))
    for address in {each.address for each in allowed if each.address}:
        for holder in [network for network in networks if address in network]:
            networks.remove(holder)
            networks += holder.address_exclude(ipaddress.ip_network(address))  # type: ignore[arg-type]
    return sorted(networks, key=ipaddress.get_mixed_type_key)


def allowed(project: ApprovedProject, ask: Ask) -> list[Destination]:
    """Returns seal.allow with each group expanded."""
    entries = project.config.seal.allow if project.config.seal else []
    return list(dict.fromkeys(each for entry in entries for each in expanded(entry, project, ask)))


def expanded(entry: str, project: ApprovedProject, ask: Ask) -> list[Destination]:
    tool = tool_of(entry)
    return hosts(tool, project.workspace, ask) if tool else _hosts_in(entry)


def named_hosts(project: ApprovedProject) -> list[Destination]:
    """Returns the part of seal.allow that is known without asking a tool."""
    return [each for entry in (project.config.seal.allow if project.config.seal else []) for each in _hosts_in(entry)]


def _hosts_in(entry: str) -> list[Destination]:
    hosts = providers.group(entry) if entry.startswith("@") else [entry]
    return list(map(parse_destination, hosts or []))
