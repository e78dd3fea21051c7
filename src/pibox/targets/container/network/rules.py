"""What a seal lets through."""

import configparser
import ipaddress
from collections.abc import Callable, Iterable
from pathlib import Path
from urllib.parse import urlsplit

from pibox.core import inputs
from pibox.core.advice import advise
from pibox.core.errors import BadInput
from pibox.core.paths import config_folder
from pibox.project.approved import ApprovedProject
from pibox.project.config import providers
from pibox.project.config.destinations import Destination, parse_destination
from pibox.project.lock.npmrc import read_npmrc

Network = ipaddress.IPv4Network | ipaddress.IPv6Network
# This network, private, shared (as Tailscale's), loopback, link-local, multicast and reserved.
INNER = (
    *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12", "192.0.0.0/24"),
    *("192.168.0.0/16", "224.0.0.0/3", "::/127", "64:ff9b:1::/48", "fc00::/7", "fe80::/10", "fec0::/10", "ff00::/8"),
)


def forbidden(allowed: Iterable[Destination]) -> list[Network]:
    """Returns the private networks that an allowed name must not resolve to, minus the allowed addresses."""
    networks = list(map(ipaddress.ip_network, INNER))
    for address in {each.address for each in allowed if each.address}:
        for holder in [network for network in networks if address in network]:
            networks.remove(holder)
            networks += holder.address_exclude(ipaddress.ip_network(address))  # type: ignore[arg-type]
    return sorted(networks, key=ipaddress.get_mixed_type_key)


def allowed(project: ApprovedProject, default_registry: Callable[[], str]) -> list[Destination]:
    """Returns seal.allow with each group expanded. `default_registry` asks npm for its default."""
    found: list[Destination] = []
    for index, entry in enumerate(project.config.seal.allow if project.config.seal else ()):
        if entry not in ("@npm", "@pip"):
            found += map(parse_destination, providers.groups()[entry[1:]] if entry.startswith("@") else [entry])
        elif hosts := _hosts(_npm_registries(project, default_registry) if entry == "@npm" else _pip_indexes()):
            found += hosts
        else:
            problem = (
                f"is {entry}, but your own npm or pip config names no registry. List the registry's hosts instead."
            )
            raise project.refusal(
                ["seal", "allow", index],
                f"{problem} `{advise('logs', '--network')}` shows which hosts the box has tried",
            )
    return list(dict.fromkeys(found))


def _hosts(urls: Iterable[str]) -> list[Destination]:
    places = (parts.netloc.rpartition("@")[2] for parts in map(urlsplit, urls) if parts.scheme in ("http", "https"))
    try:
        return list(map(parse_destination, places))
    except ValueError as error:
        raise BadInput("config", f"A registry in your own config {error}.") from None


def _npm_registries(project: ApprovedProject, default: Callable[[], str]) -> list[str]:
    npmrc = read_npmrc(project.workspace)
    settings = dict(line.split("=", 1) for line in (npmrc.public + npmrc.secret).splitlines())
    named = [value.split()[0].strip("\"'") for key, value in settings.items() if key.endswith("registry")]
    return named if "registry" in settings else [default(), *named]


def _pip_indexes() -> list[str]:
    config = configparser.RawConfigParser(strict=False)
    try:
        config.read(map(inputs.watch, pip_files()), "utf-8-sig")
    except (configparser.Error, UnicodeDecodeError):
        raise BadInput("config", "One of your pip.conf files cannot be read.", "See: pip config list") from None
    named = [
        value
        for table in config.values()
        for key, value in table.items()
        if key.replace("_", "-").endswith("index-url")
    ]
    return " ".join(
        [*named, *(inputs.variable(name) or "" for name in ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL"))]
    ).split()


def pip_files() -> list[Path]:
    return [Path("/etc/pip.conf"), Path.home() / ".pip/pip.conf", config_folder().with_name("pip") / "pip.conf"]
