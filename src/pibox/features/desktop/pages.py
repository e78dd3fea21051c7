"""Opens a box's addresses in the user's browser, and forwards the ports that they lead to.

The browser has the user's cookies and network. So it is sent only to a public address, or to a port of the box.
"""

import ipaddress
import math
import re
import select
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import parse_qsl, quote, urlsplit

import psutil

from pibox.core.errors import StepFailed
from pibox.core.paths import PYTHON
from pibox.features.desktop.forward import Relays, listeners
from pibox.project.config.entries import parse_ports
from pibox.project.config.schema import BoxTable
from pibox.project.workspace import Workspace
from pibox.system import desktop
from pibox.system.exec import Exec

# Strict, so that no browser finds another host in it than pibox does.
ADDRESS = re.compile(r"(?i)(https?)://([a-z0-9_.-]+|\[[0-9a-f:]+])(?::(\d{1,5}))?([/?#].*)?", re.ASCII)
UNQUOTED = "!#%&*+,/:;=?@[]~"  # on WSL, PowerShell would expand a $
LOOPBACK = ("localhost", "127.0.0.1", "[::1]", "0.0.0.0", "[::]")
RETURN_PARAMETERS = ("redirect_uri", "callback_url")  # the second is OpenRouter's
LOGIN_TIME, AFTER_LOGIN = 300, 10  # seconds. Another box may need the same port next
FIRST_PORT, PORT_LIMIT, CONNECTION_LIMIT = 1024, 8, 64
ON_A_HOST = 5  # connections. sshd allows ten sessions for each login, and pi has some of them


def refusal(message: str) -> StepFailed:
    return StepFailed("desktop", message)


@dataclass
class Forward:
    sockets: list[socket.socket]
    port: int  # on this machine
    is_for_a_login: bool
    end: float = math.inf


class Pages:
    def __init__(self, workspace: Workspace, box: Exec) -> None:
        self._is_here = not (workspace.machine.host or workspace.cluster)
        self._relays = Relays(box.within(PYTHON), ON_A_HOST if workspace.machine.host else CONNECTION_LIMIT)
        self._forwards, self._connections = dict[int, Forward](), threading.Semaphore(CONNECTION_LIMIT)

    def close(self) -> None:
        for forward in list(self._forwards.values()):
            forward.end = 0
        self._relays.end()

    def open(self, given: str, box: BoxTable) -> str:
        """Returns a note for the user, if there is one."""
        if not (found := ADDRESS.fullmatch(url := quote(given, UNQUOTED))):
            raise refusal("A box can open only an address that begins with http:// or https://.")
        if port := _return_port(url):  # first, so that a login also returns if the user has to open it
            self._forward_login(port, box)
        scheme, host, note = found[1].lower(), found[2].lower(), ""
        if host in LOOPBACK:
            port = _usable(found[3] or ("80" if scheme == "http" else "443"))
            local = self._forward_server(port, box)
            url = f"{scheme}://{'localhost' if host in LOOPBACK[3:] else host}:{local}{found[4] or ''}"
            note = "" if local == port else f"The box's port {port} is at localhost:{local} on your machine."
        try:
            desktop.require_browser()
            if host not in LOOPBACK:
                _require_public(host)
            desktop.open_in_browser(url)
        except StepFailed as error:
            raise refusal(f"{error.message} {note}".strip()) from None
        return note

    def _forward_login(self, port: int, box: BoxTable) -> None:
        if self._approved_port(port, box) == port:
            return
        if port < FIRST_PORT:
            raise refusal(f"The login returns to port {port}, and a box gets no port below {FIRST_PORT}.")
        forward = self._forward(port, port, is_for_a_login=True)
        if not (forward.port == port if forward else self._shares_ports(box)):
            raise refusal(
                f"The login returns to port {port}, which is in use on your machine. Free it and log in again, or "
                "paste the address at which the login ends into pi."
            )
        if forward and forward.is_for_a_login:
            forward.end = time.monotonic() + LOGIN_TIME

    def _forward_server(self, port: int, box: BoxTable) -> int:
        """Returns its port on this machine. One that is taken would lead the browser to a server of the user's."""
        if approved := self._approved_port(port, box):
            return approved
        forward = self._forward(port, port if port >= FIRST_PORT else 0)
        if not forward and self._shares_ports(box):
            return port
        if not (forward := forward or self._forward(port, 0)):
            raise refusal("pibox could not open a port on your machine.")
        forward.is_for_a_login, forward.end = False, math.inf
        return forward.port

    def _approved_port(self, port: int, box: BoxTable) -> int | None:
        """A server in box.host_ports is one that the user has given to the box."""
        pairs = map(parse_ports, box.host_ports if self._is_here else ())
        return next((pair.host for pair in pairs if pair.box == port), None)

    def _shares_ports(self, box: BoxTable) -> bool:
        return self._is_here and box.network == "host"

    def _forward(self, port: int, local: int, *, is_for_a_login: bool = False) -> Forward | None:
        """Returns None if the local port is taken."""
        if known := self._forwards.get(port):
            return known
        if len(self._forwards) >= PORT_LIMIT:
            raise refusal(f"The box is over its limit of {PORT_LIMIT} forwarded ports for one terminal.")
        try:
            sockets = listeners(local)
        except OSError:
            return None
        forward = self._forwards[port] = Forward(sockets, sockets[0].getsockname()[1], is_for_a_login)
        threading.Thread(target=self._accept, args=[forward, port], daemon=True).start()
        return forward

    def _accept(self, forward: Forward, port: int) -> None:
        while time.monotonic() < forward.end:
            for each in select.select(forward.sockets, [], [], 0.5)[0]:
                with suppress(OSError):
                    client = each.accept()[0]
                    if self._connections.acquire(blocking=False):
                        threading.Thread(target=self._carry, args=[client, forward, port], daemon=True).start()
                    else:
                        client.close()
        for each in forward.sockets:
            each.close()
        del self._forwards[port]

    def _carry(self, client: socket.socket, forward: Forward, port: int) -> None:
        """Only a browser is let through. The agent may have picked the port of the user's database."""
        with client, suppress(OSError):
            start = client.recv(8, socket.MSG_PEEK) if select.select([client], [], [], LOGIN_TIME)[0] else b""
            if re.match(rb"[A-Z]{3,7} (/|$)|\x16\x03", start) and time.monotonic() < forward.end:
                if forward.is_for_a_login:
                    forward.end = min(forward.end, time.monotonic() + AFTER_LOGIN)
                self._relays.carry(client, port)
        self._connections.release()


def _usable(port: str) -> int:
    if not 0 < int(port) < 2**16:
        raise refusal(f"There is no port {port}.")
    return int(port)


def _return_port(url: str) -> int | None:
    for name, value in parse_qsl(urlsplit(url).query):
        if name in RETURN_PARAMETERS and (found := ADDRESS.fullmatch(value)) and found[2].lower() in LOOPBACK:
            return _usable(found[3] or "80")
    return None


def _require_public(host: str) -> None:
    # A browser reads a name that ends in a number as an address, in several notations. It does not look up localhost.
    last = host.rstrip(".").rpartition(".")[2]
    try:
        if host.startswith("[") or re.fullmatch(r"\d+|0x[0-9a-f]*", last):
            addresses = [ipaddress.ip_address(host.strip("[]"))]
        else:
            found = [] if last in ("localhost", host.rstrip(".")) else socket.getaddrinfo(host, None)
            addresses = [ipaddress.ip_address(each[4][0]) for each in found]
    except ValueError:
        addresses = []
    except OSError:
        raise refusal(f"pibox cannot look up {host[:80]}, and so cannot tell whether it is public.") from None
    if not (addresses and all(map(_is_public, addresses))):
        raise refusal(f"A box cannot open {host[:80]}, because that is on your own machine or network.")


def _is_public(address: ipaddress.IPv4Address | ipaddress.IPv6Address) -> bool:
    """A machine and its neighbours can have global addresses too, as they usually do with IPv6."""
    address = getattr(address, "ipv4_mapped", None) or address
    for own in (each for interface in psutil.net_if_addrs().values() for each in interface):
        with suppress(ValueError):  # a hardware address
            bits = int(ipaddress.ip_address(own.netmask or "")).bit_count() if own.netmask else 32
            if address in ipaddress.ip_network((own.address.partition("%")[0], bits), strict=False):
                return False
    return address.is_global and not address.is_multicast
