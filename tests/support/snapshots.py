"""The snapshot helper in the test's own process, with real restic, as a user other than root."""

import base64
import hashlib
import io
import json
import os
import stat
import sys
from contextlib import contextmanager
from unittest import mock

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.poly1305 import Poly1305

from pibox_entry.snapshots import commands, restic
from pibox_entry.snapshots import patch as patch  # an unprivileged user may be unable to import it later
from pibox_entry.snapshots.scope import Scope
from tests.support.project import run

UID = os.getuid() or 54321


@contextmanager
def unprivileged():
    """Root can read and write anything, which would hide every fault with modes."""
    before = os.getuid()
    os.setresuid(UID, UID, before)
    try:
        yield
    finally:
        os.setresuid(before, before, before)


def quick_repository(program, folder):
    """Makes a repository whose key opens at once. With restic's own, every command would take half a second longer."""
    command, env = [program, f"--repo={folder}", "--no-cache"], {"RESTIC_PASSWORD": restic.PASSWORD}
    run(*command, "init", env=env)
    master, salt, nonce = run(*command, "cat", "masterkey", env=env).stdout.encode(), os.urandom(64), os.urandom(16)
    key = hashlib.scrypt(restic.PASSWORD.encode(), salt=salt, n=16, r=1, p=1, dklen=64)
    sealed = Cipher(algorithms.AES(key[:32]), modes.CTR(nonce)).encryptor().update(master)
    pad = Cipher(algorithms.AES(key[32:48]), modes.ECB()).encryptor().update(nonce)
    data = nonce + sealed + Poly1305.generate_tag(key[48:] + pad, sealed)
    encoded = {"salt": base64.b64encode(salt).decode(), "data": base64.b64encode(data).decode()}
    content = json.dumps({"kdf": "scrypt", "N": 16, "r": 1, "p": 1, **encoded}).encode()
    next((folder / "keys").iterdir()).unlink()
    (folder / "keys" / hashlib.sha256(content).hexdigest()).write_bytes(content)


class Place:
    """A workspace, a home and a store."""

    def __init__(self, folder, program):
        self.root, self.home, self.store, self.program = folder / "work", folder / "home", folder / "store", program
        self.agent, self.left_out, self.git_folder = self.home / ".pi/agent", [], self.root / ".git"
        self.root.mkdir()
        self.agent.mkdir(parents=True)

    def ask(self, command, **arguments):
        left_out = [str(self.root / path) for path in self.left_out]
        scope = Scope(str(self.root), str(self.git_folder), left_out, str(self.home), str(self.agent))
        request = {"scope": scope, "store": str(self.store), "restic": str(self.program)}
        with mock.patch.object(sys, "stdin", io.StringIO()):
            (answer,) = commands.answers({**request, "command": command, "arguments": arguments})
        return json.loads(json.dumps(answer))

    def take(self):
        return self.ask("session")

    def _selected(self, paths, snapshot, part):
        return {"snapshot": snapshot, "part": part, "only": [str(self.root / path) for path in paths]}

    def diff(self, *paths, snapshot=None, part="workspace"):
        return self.ask("diff", with_patch=True, **self._selected(paths, snapshot, part))

    def undo(self, *paths, snapshot=None, part="workspace", attempt=""):
        return self.ask("undo", attempt=attempt, **self._selected(paths, snapshot, part))

    def sh(self, script):
        variables = {"PATH": os.environ["PATH"], "HOME": str(self.home)}
        variables |= {f"GIT_{who}_{what}": "t" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
        return run("sh", "-ec", script, cwd=self.root, env=variables).stdout.strip()


def tree_of(top):
    """Returns every path's mode, with its content or its target. It shares no code with pibox."""
    found = {}
    for parent, folders, files in os.walk(top):
        for path in (parent, *(os.path.join(parent, name) for name in (*folders, *files))):
            mode, content = os.lstat(path).st_mode, None
            if stat.S_ISLNK(mode):
                content = os.readlink(path)
            elif stat.S_ISREG(mode) and os.access(path, os.R_OK):
                with open(path, "rb") as file:
                    content = file.read()
            found[os.path.relpath(path, top)] = mode, content
    return found
