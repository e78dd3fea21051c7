"""sshd for one connection on stdin and stdout, as the user, with no port."""

from __future__ import annotations

import os
import sys

from .keys import ensure_key
from .parse import encode, quote
from .spec import Layout

SET_BY_SSHD = ("HOME", "USER", "LOGNAME", "SHELL", "TERM", "PWD", "OLDPWD", "SHLVL", "_")


def main(layout: Layout, arguments: list[str]) -> None:
    """With a client's public key, serves that client. Without, prints the host key."""
    os.makedirs(layout.local, mode=0o700, exist_ok=True)
    host_key = f"{layout.local}/sshd_host_ed25519"
    public = ensure_key(host_key, "pibox-sshd")
    if not arguments:
        sys.stdout.write(f"{public}\n")
        return
    # A login starts with an empty environment, and would lack the image's variables.
    kept = [f"{name}={value}" for name, value in os.environ.items() if name not in SET_BY_SSHD and "\n" not in value]
    config, authorized = f"{layout.runtime}/sshd_config", f"{layout.runtime}/authorized_keys"
    settings = [f"HostKey {quote(host_key)}", f"AuthorizedKeysFile {authorized}", "StrictModes no", "UsePAM no"]
    settings += ["AuthenticationMethods publickey", "PrintLastLog no", "PrintMotd no", "LogLevel ERROR"]
    settings += ["Subsystem sftp internal-sftp", "AcceptEnv COLORTERM", f"SetEnv {' '.join(map(quote, kept))}"]
    os.makedirs(layout.runtime, mode=0o700, exist_ok=True)
    for path, lines in ((config, settings), (authorized, [" ".join(arguments)])):
        with open(draft := f"{path}.{os.getpid()}", "wb") as file:
            file.write(encode(lines))
        os.replace(draft, path)
    os.execv("/usr/sbin/sshd", ["/usr/sbin/sshd", "-i", "-e", "-f", config])
