"""Finds out, from this machine, why a box cannot reach its sshd. The fast path imports this module."""

import socket
from typing import NamedTuple


def _accepts(address: str, port: int) -> bool:
    try:
        socket.create_connection((address, port), timeout=1).close()
    except OSError:
        return False
    return True


def _is_ours(address: str) -> bool:
    """Whether this machine has the address. Under Docker Desktop, the bridge is in a virtual machine instead."""
    try:
        socket.create_server((address, 0)).close()
    except OSError:
        return False
    return True


class Obstacle(NamedTuple):
    cause: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}"


def obstacle(port: int, gateway: str | None) -> Obstacle | None:
    """`gateway` is this machine's address on the box's network."""
    gateway = gateway if gateway and _is_ours(gateway) else None
    if gateway and _accepts(gateway, port):
        return None
    if not _accepts("127.0.0.1", port):
        remedy = "Start it (on a Mac, turn on Remote Login), or set ssh.host_port."
        return Obstacle(f"No sshd listens on port {port} of this machine.", remedy)
    if gateway:
        return Obstacle(
            "This machine's sshd listens on loopback only.", f"Add `ListenAddress {gateway}` to its config."
        )
    return None
