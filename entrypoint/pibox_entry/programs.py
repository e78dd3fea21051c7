"""Puts the packages' own programs on PATH."""

from __future__ import annotations

import os
import shlex

from .manifest import Manifest


def write_programs(manifest: Manifest, folder: str) -> None:
    """Scripts, and not links: many a program looks for its own files beside $0."""
    for package in manifest.packages:
        for name, path in package.programs.items():
            if os.path.lexists(f"{folder}/{name}"):
                os.unlink(f"{folder}/{name}")
            with open(f"{folder}/{name}", "w", encoding="utf-8") as file:
                file.write(f'#!/bin/sh\nexec {shlex.quote(package.root + "/" + path)} "$@"\n')
            os.chmod(f"{folder}/{name}", 0o755)
