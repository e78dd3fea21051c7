"""What the host asks of a running box: converge [--dry-run]. The answer is a report in JSON."""

from __future__ import annotations

import json
import sys

from . import ready
from .converge import converge
from .manifest import IMAGE_MANIFEST, read_manifest
from .places import Places


def main(arguments: list[str]) -> None:
    dry_run = "--dry-run" in arguments
    report = converge(read_manifest(IMAGE_MANIFEST), Places.of_this_user(), dry_run=dry_run)
    if not dry_run:
        ready.mark(report)
    json.dump(report._asdict(), sys.stdout)
