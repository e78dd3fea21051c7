"""An entry of seal.allow."""

import ipaddress
import re
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

DEFAULT_PORTS = (80, 443)
FORMS = 'a host name such as "github.com", a domain such as ".example.com", or an IP address, with an optional :PORT'
Address = ipaddress.IPv4Address | ipaddress.IPv6Address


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
        raise ValueError(f"must be {FORMS}. Leave out the scheme and the path")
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
