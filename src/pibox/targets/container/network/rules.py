"""What a seal lets through."""

import ipaddress
from collections.abc import Iterable

from pibox.project.approved import ApprovedProject
from pibox.project.config import providers
from pibox.project.config.destinations import Destination, parse_destination
from pibox.targets.container.network import registries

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


def allowed(project: ApprovedProject, ask: registries.Ask) -> list[Destination]:
    """Returns seal.allow with each group expanded."""
    entries = project.config.seal.allow if project.config.seal else []
    return list(dict.fromkeys(each for entry in entries for each in expanded(entry, project, ask)))


def expanded(entry: str, project: ApprovedProject, ask: registries.Ask) -> list[Destination]:
    tool = registries.tool_of(entry)
    return registries.hosts(tool, project.workspace, ask) if tool else _hosts_in(entry)


def named_hosts(project: ApprovedProject) -> list[Destination]:
    """Returns the part of seal.allow that is known without asking a tool."""
    return [each for entry in (project.config.seal.allow if project.config.seal else []) for each in _hosts_in(entry)]


def _hosts_in(entry: str) -> list[Destination]:
    hosts = providers.group(entry) if entry.startswith("@") else [entry]
    return list(map(parse_destination, hosts or []))
