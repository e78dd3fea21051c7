"""A real sshd of the tests' own, whose logins are counted. It lets in the user who runs the tests."""

import getpass
import os
import shutil
import socket
import subprocess
from pathlib import Path

from tests.support.packages import KIT
from tests.support.project import run, write_files
from tests.support.servers import eventually, free_port

USER = getpass.getuser()


def make_key(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path)
    return Path(f"{path}.pub").read_text()


class Sshd:
    def __init__(self, folder, address="127.0.0.1"):
        self.folder, self.address, self.port = folder, address, free_port()
        self.authorized, self.log = folder / "authorized_keys", folder / "log"
        write_files(folder, {"authorized_keys": "", "log": ""})
        self.new_host_key()

    def new_host_key(self):
        (self.folder / "host").unlink(missing_ok=True)
        self.known_host = f"[{self.address}]:{self.port} {make_key(self.folder / 'host')}"

    def let_in(self, key, options=""):
        """Makes the key too."""
        with self.authorized.open("a") as file:
            file.write(f"{options} {make_key(key)}".lstrip())

    def alias(self, name, *lines):
        return "\n".join([f"Host {name}", f"  HostName {self.address}", f"  Port {self.port}", *lines, ""])

    def client_config(self):
        """In which the host `server` logs in."""
        self.let_in(self.folder / "user")
        own = [f"IdentityFile {self.folder}/user", "IdentitiesOnly yes", f"UserKnownHostsFile {self.folder}/known"]
        write_files(self.folder, {"config": self.alias("server", "IdentityAgent none", *own), "known": self.known_host})
        return self.folder / "config"

    @property
    def logins(self):
        return self.log.read_text().count("Accepted publickey")

    def __enter__(self):
        lines = [f"ListenAddress {self.address}:{self.port}", f"HostKey {self.folder}/host", "StrictModes no"]
        lines += [f"AuthorizedKeysFile {self.authorized}", "UsePAM no", "PidFile none", "PermitUserRC no"]
        lines += ["Subsystem sftp internal-sftp", "PasswordAuthentication no", f"SetEnv HOME={self.folder}"]
        write_files(self.folder, {"sshd_config": "\n".join(lines)})
        if os.getuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        self.daemon = subprocess.Popen([shutil.which("sshd"), "-D", "-f", self.folder / "sshd_config", "-E", self.log])
        eventually(self._listens)
        return self

    def _listens(self):
        with socket.socket() as client:
            return client.connect_ex((self.address, self.port)) == 0

    def __exit__(self, *_):
        self.daemon.terminate()
        self.daemon.wait()


def with_ssh(project, *lines):
    project.env["PIBOX_TRUST"] = "1"
    return project.configure(KIT + "\n".join(["[ssh]", *lines, ""]))


def sh(project, script, **options):
    """As the agent would run it."""
    return project.pibox("exec", "sh", "-ec", script, **options)


def resolve(config, alias):
    options = {}
    for line in run("ssh", "-G", "-T", "-F", config, alias).stdout.splitlines():
        key, _, value = line.partition(" ")
        options[key] = f"{options[key]} {value}" if key in options else value
    return options
