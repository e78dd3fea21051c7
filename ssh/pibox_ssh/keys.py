"""The host's keys and known hosts as ssh in a box can use them, and the keys that a box makes."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile

from .host_files import HostFiles

DEFAULT_KEYS = ("id_rsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk")
KEY_ENDINGS = ("", ".pub", "-cert.pub")  # ssh looks for all three


class Mirror:
    """A folder in memory with each file at its host path: a link, or a private copy of a key whose mode ssh rejects."""

    def __init__(self, files: HostFiles, folder: str) -> None:
        self.files, self.folder = files, folder
        self.made: set[str] = set()
        self.notes: list[str] = []

    def offer(self, path: str, endings: tuple[str, ...] = ("",)) -> str | None:
        """Returns the path for ssh, with its tokens kept, or None if the box has no such file."""
        found = [each for ending in endings for each in self.files.matching(path + ending)]
        for each in found:
            self._place(each, is_key=len(endings) > 1 and not each.endswith(".pub"))
        spec = self.files.spec
        if spec.keys == "mount" and len(endings) > 1 and found and all(each.endswith(".pub") for each in found):
            self.notes.append(f"The box has only the public half of {path}: the private key is not inside {spec.dir}.")
        return self.folder + path if found else None

    def _place(self, path: str, *, is_key: bool) -> None:
        source, place = self.files.find(path) or "", self.folder + path
        if place in self.made:
            return
        self.made.add(place)
        os.makedirs(os.path.dirname(place), exist_ok=True)
        draft = f"{place}.{os.getpid()}"
        if is_key and os.access(source, os.R_OK) and _is_unusable(source):
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as copy:
                copy.write(self.files.read(path).replace(b"\r\n", b"\n"))
        else:
            os.symlink(source, draft)
        os.replace(draft, place)

    def sweep(self) -> None:
        """Removes what the config no longer names."""
        for parent, _, names in os.walk(self.folder):
            for place in {f"{parent}/{name}" for name in names} - self.made:
                os.unlink(place)


def _is_unusable(key: str) -> bool:
    with open(key, "rb") as file:
        return bool(os.fstat(file.fileno()).st_mode & 0o077) or b"\r\n" in file.read(100)


def ensure_key(path: str, comment: str) -> str:
    """Creates the key pair unless it exists, even if several starts race. Returns the public key."""
    if not os.path.exists(path):
        folder = tempfile.mkdtemp(dir=os.path.dirname(path))
        try:
            _keygen("-q", "-t", "ed25519", "-N", "", "-C", comment, "-f", f"{folder}/key")
            os.link(f"{folder}/key", path)
        except FileExistsError:
            pass
        finally:
            shutil.rmtree(folder)
        if os.path.exists(f"{path}.pub"):
            os.unlink(f"{path}.pub")
    if not os.path.exists(f"{path}.pub") or not os.path.getsize(f"{path}.pub"):
        public = _keygen("-y", "-P", "", "-f", path)
        with open(f"{path}.pub", "w") as file:
            file.write(public)
    with open(f"{path}.pub") as file:
        return file.read().strip()


def _keygen(*arguments: str) -> str:
    done = subprocess.run(
        ["ssh-keygen", *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=30
    )
    if done.returncode:
        raise OSError(0, f"ssh-keygen failed: {done.stderr.strip()}")
    return done.stdout
