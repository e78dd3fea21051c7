"""Finds out, from this machine, why a box cannot reach its sshd."""

import socket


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


def obstacle(port: int, gateway: str | None) -> str | None:
    """Returns the problem, if any. `gateway` is this machine's address on the box's network."""
    gateway = gateway if gateway and _is_ours(gateway) else None
    if gateway and _accepts(gateway, port):
        return None
    if not _accepts("127.0.0.1", port):
        return (
            f"No sshd listens on port {port} of this machine. Start it (on a Mac, turn on Remote Login), or set "
            "ssh.host_port."
        )
    if gateway:
        return f"This machine's sshd listens on loopback only. Add `ListenAddress {gateway}` to its config."
    return None
