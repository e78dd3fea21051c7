"""Writes the git settings that the host hands over. The system's git config includes them."""

from __future__ import annotations

import binascii
import json
import os
import zlib
from collections.abc import Mapping
from contextlib import suppress

FOLDER = "/dev/shm/pibox"


def pack(files: Mapping[str, bytes]) -> str:
    """Returns the value of PIBOX_GITFILES. Any bytes fit into it, and no export has to escape it."""
    texts = {name: content.decode("latin-1") for name, content in files.items()}
    return binascii.b2a_base64(zlib.compress(json.dumps(texts).encode()), newline=False).decode() if files else ""


def unpack(variables: Mapping[str, str]) -> dict[str, bytes]:
    """Returns the files by their names. The config comes last, because it names the others."""
    packed = variables.get("PIBOX_GITFILES")
    texts = json.loads(zlib.decompress(binascii.a2b_base64(packed))) if packed else {}
    files = {name: text.encode("latin-1") for name, text in texts.items()}
    return {**files, "gitconfig": os.fsencode(variables.get("PIBOX_GITCONFIG", "")) + b"\n"}


def write(variables: Mapping[str, str]) -> None:
    """Replaces each file in one step, because git may be running."""
    for name, content in unpack(variables).items():
        path, draft = f"{FOLDER}/{name}", f"{FOLDER}/{name}.{os.getpid()}"
        if _has(path, content):
            continue
        try:
            with open(draft, "wb") as file:
                file.write(content)
            os.replace(draft, path)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)


def _has(path: str, content: bytes) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(len(content) + 1) == content
