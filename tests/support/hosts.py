"""Hosts of the tests' own: containers on this machine's network, each with a real sshd and an unprivileged user."""

import hashlib
import os
import shlex
import socket
import subprocess
import sys
from pathlib import Path

from pibox.core import resources
from pibox.core.mutex import flock
from pibox.image.bootstrap import NAME, NODE_FOLDER
from pibox.system import conda
from tests.support.project import docker, run, write_files
from tests.support.servers import eventually, free_port
from tests.support.sshd import make_key

UID = 4242
# Bare Debian: no Python, git or jq, none of this machine's certificates, and a Node that is on no PATH.
DOCKERFILE = f"""
FROM {NAME}
COPY system.sh /tmp/
COPY authorities /usr/local/share/ca-certificates/pibox.crt
# system.sh asks for the version of Python, and a bare host has none.
RUN ln -s true /usr/bin/python3 && sh /tmp/system.sh ca-certificates libpcre2-32-0 openssh-server sudo \\
    && rm /usr/bin/python3
# Debian's fish would bring Python along, and runs without it.
RUN cd /tmp && apt-get update && apt-get download fish fish-common && for deb in *.deb; do dpkg -x $deb /; done
RUN cp /etc/ssl/certs/ca-certificates.crt /apt-authorities && rm /usr/local/share/ca-certificates/* \\
    && echo 'Acquire::https::CaInfo "/apt-authorities";' >/etc/apt/apt.conf.d/authorities \\
    && update-ca-certificates --fresh && rm /usr/local/bin/n* && mkdir -p /run/sshd && ! command -v python3
"""
START = """
useradd --uid {uid} --user-group --password '*' --home-dir {home} --no-create-home --shell {shell} ann
mkdir -p {home} && cd {home} && cp -R /given/home/. . && {prepare}
chown -R ann: . && install -m 600 /given/host /etc/ssh/key && install -m 644 /given/user.pub /etc/ssh/allowed
exec /usr/sbin/sshd -D -e -f /dev/null -h /etc/ssh/key -o ListenAddress=127.0.0.1:{port} \\
    -o AuthorizedKeysFile=/etc/ssh/allowed -o PasswordAuthentication=no
"""
NOISY_FISH = {
    ".config/fish/config.fish": f"""
        echo "Welcome, Ann"; printf 'no newline'; echo "You have mail" >&2
        if status is-interactive; fish_add_path --global {NODE_FOLDER}/bin; end
    """
}
NOISY_BASH = {".bashrc": "echo 'Welcome, Ann'; printf 'no newline'; echo 'You have mail' >&2\n"}
HELLO = "printf '#!/bin/sh\\n' >/usr/local/bin/hello && chmod 755 /usr/local/bin/hello"


def host_image(folder):
    files = [Path(os.environ[name]) for name in ("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE") if os.environ.get(name)]
    authorities = b"".join(file.read_bytes() for file in files[:1])
    write_files(folder, {"Dockerfile": DOCKERFILE, "authorities": authorities})
    write_files(folder, {"system.sh": (resources.IMAGES / "system.sh").read_bytes()})
    tag = f"pibox:test-host-{hashlib.sha256(DOCKERFILE.encode() + authorities).hexdigest()[:8]}"
    with flock(Path(sys.prefix, "host-image.lock")):
        if not docker("images", "--quiet", tag):
            docker("build", "--network=host", f"--tag={tag}", folder)
    return tag


def python_3_9():
    folder = Path(sys.prefix, "python39")
    with flock(folder.with_suffix(".lock")):
        if not (folder / "bin/python3.9").exists():
            conda.install(folder, "/opt/python", "python=3.9")
    return folder


class Host:
    def __init__(self, folder, image, *options, home="/home/ann", shell="/bin/bash", files=NOISY_BASH, prepare=":"):
        self.folder, self.home, self.port = folder, home, free_port()
        self.key, self.known_hosts = folder / "user", folder / "known_hosts"
        make_key(self.key)
        self.known_hosts.write_text(f"{folder.name} {make_key(folder / 'host')}")
        write_files(folder / "home", files)
        script = START.format(uid=UID, home=shlex.quote(home), shell=shell, prepare=prepare, port=self.port)
        options = ["--detach", "--init", "--network=host", f"--volume={folder}:/given:ro", *options]
        self.container = docker("run", *options, image, "sh", "-ec", script)
        eventually(self._listens)

    def _listens(self):
        assert docker("inspect", "--format={{.State.Running}}", self.container) == "true", self.log
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", self.port)) == 0

    def alias(self, name, *lines, port=None):
        """`lines` come first, and so win."""
        own = ["HostName 127.0.0.1", f"Port {port or self.port}", "User ann", f"HostKeyAlias {self.folder.name}"]
        own += [f"IdentityFile {self.key}"] if not any(line.startswith("IdentityFile") for line in lines) else []
        own += ["IdentitiesOnly yes", "IdentityAgent none", f"UserKnownHostsFile {self.known_hosts}"]
        return "\n  ".join([f"Host {name}", *lines, *own]) + "\n"

    @property
    def log(self):
        return run("docker", "logs", self.container, stderr=subprocess.STDOUT, stdout=-1, capture_output=False).stdout

    @property
    def logins(self):
        return self.log.count("Accepted publickey")

    def sh(self, script, *, user="ann", **options):
        """Around ssh and pibox."""
        return docker(
            "exec", "-i", f"--user={user}", f"--workdir={self.home}", self.container, "sh", "-ec", script, **options
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.sh("find . -xdev -mindepth 1 -delete", user="0", status=None)  # its home may be a folder of this machine's
        docker("rm", "--force", self.container)


def nas(folder, image, *options):
    """fish, a space in its home, an rc file that prints, Python 3.9, and a Node for interactive shells only."""
    prepare = f"ln -s /opt/python/bin/python3.9 /usr/local/bin/python3 && {HELLO}"
    options = (f"--volume={python_3_9()}:/opt/python:ro", *options)
    return Host(
        folder, image, *options, home="/home/Ann O'Nym", shell="/usr/bin/fish", files=NOISY_FISH, prepare=prepare
    )


def with_hosts(project, config, ssh_config, **hosts):
    """`hosts` gives the further lines of each table."""
    write_files(project.home, {"ssh_config": ssh_config})
    tables = (f'[hosts.{name}]\nssh_config = "~/ssh_config"\n{lines}\n' for name, lines in hosts.items())
    project.env["PIBOX_TRUST"] = "1"
    return project.configure(config + "\n" + "".join(tables))
