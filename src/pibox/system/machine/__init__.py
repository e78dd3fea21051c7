"""The machine that a command works on: this one, or a host.

The fast path imports this module, so shutil and socket are imported only where they are used.
"""

import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from pibox.core import inputs, process
from pibox.core.files import scratch_folder
from pibox.core.process import Done, Input

if TYPE_CHECKING:
    import socket


PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")


def docker_is_a_snap() -> bool:
    import shutil

    return (shutil.which("docker") or "").endswith("/snap/bin/docker")


def folder_for_cli() -> str | None:
    """Returns where temporary files for the docker CLI go, or None for the usual place. A snap has its own /tmp."""
    if not docker_is_a_snap():
        return None
    os.makedirs(folder := os.path.expanduser("~/snap/docker/common"), exist_ok=True)
    return folder


class Machine:
    """This machine. `ssh.Remote` is the subclass for a host."""

    host: str | None = None

    @property
    def label(self) -> str:
        return self.host or "this machine"

    @property
    def ids(self) -> tuple[int, int]:
        return os.getuid(), os.getgid()

    @property
    def proxies(self) -> list[str]:
        """The names of the proxy variables that are set there."""
        return [name for name in PROXIES if os.environ.get(name)]

    def prefix(self, *, terminal: bool = False) -> list[str]:
        """Returns the words to put before a command so that it runs on this machine."""
        return []

    def run(self, command: Sequence[str], *, stdin: Input = b"", timeout: float, check: bool = True) -> Done:
        return process.run(command, stdin=stdin, timeout=timeout, check=check)

    def spawn(self, command: Sequence[str], *, terminal: bool = False, **options: Any) -> "subprocess.Popen[bytes]":
        """Starts a command whose streams the caller attends to. The options are those of `subprocess.Popen`."""
        return subprocess.Popen([*self.prefix(terminal=terminal), *command], **options)

    def connect(self, command: Sequence[str]) -> "socket.socket":
        """Returns a socket to the stdin and stdout of a command. The command outlives Ctrl-C, for the clean-up."""
        import socket

        ours, theirs = socket.socketpair()
        with theirs:
            end = theirs.fileno()
            self.spawn(command, stdin=end, stdout=end, stderr=subprocess.DEVNULL, start_new_session=True)
        return ours

    def real_path(self, path: str) -> str | None:
        """Follows links. Returns None if the path does not exist."""
        return os.path.realpath(path) if os.path.exists(path) else None

    def is_gone(self, path: str) -> bool:
        """False for a path that may exist in a folder which the user cannot open."""
        try:
            os.stat(path)
        except OSError as error:
            return isinstance(error, FileNotFoundError | NotADirectoryError)
        return False

    def identify(self, path: str) -> tuple[str, str] | None:
        """Returns the real path and the inode, or None if the path does not exist."""
        return (os.path.realpath(path), str(os.stat(path).st_ino)) if os.path.exists(path) else None

    def watched_path(self, path: str) -> str | None:
        """Returns `real_path`, as an input of `up`."""
        return inputs.read_on(self, _real_path, path)

    def watched_identity(self, path: str) -> tuple[str, str] | None:
        """Returns `identify`, as an input of `up`."""
        return inputs.read_on(self, _identify, path)

    def forget_paths(self) -> None:
        """A host remembers its answers about paths. After this, it is asked again."""

    def port_may_be_free(self, port: int) -> bool:
        """False if something is known to hold this port on the loopback address."""
        import socket

        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            return False
        return True

    def require(self) -> None:
        """Raises if the machine can no longer be reached."""

    @contextmanager
    def private_file(self, content: bytes = b"") -> Iterator[str]:
        """Yields the path of a small file that only the user can read. It is deleted after the block."""
        with scratch_folder("private", folder_for_cli()) as folder:
            (folder / "file").write_bytes(content)
            yield str(folder / "file")


HERE = Machine()


def _identify(machine: Machine, path: str) -> tuple[str, str] | None:
    return machine.identify(path)


def _real_path(machine: Machine, path: str) -> str | None:
    return machine.real_path(path)
