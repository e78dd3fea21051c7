"""Rewrites a file in the user's ~/.ssh atomically. It keeps the file's mode, and follows a symlink."""

from pathlib import Path

from pibox.core.files import write_atomically


def read(file: Path) -> bytes:
    return file.read_bytes() if file.exists() else b""


def replace(file: Path, content: bytes) -> None:
    real = file.resolve()
    real.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    mode = real.stat().st_mode & 0o777 if real.exists() else 0o600
    write_atomically(real, content)
    real.chmod(mode)
