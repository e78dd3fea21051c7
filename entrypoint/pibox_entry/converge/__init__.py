"""Observe, plan, apply: the one routine that brings a home directory to what a manifest wants."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial

from .. import settings_file, writing
from ..flock import one_at_a_time
from ..manifest import Manifest
from ..places import Places
from ..protocol import EntryError
from ..report import Report, describe
from ..transfer import swap
from .apply import apply
from .observe import observe, without_packages
from .plan import plan

HALF_RESTORED = (
    "A restore of this home was interrupted, so files are missing. The next pibox command on the machine that began "
    "it finishes it. Otherwise, restore the backup again with --replace."
)


def converge(
    manifest: Manifest, places: Places, *, dry_run: bool = False, vendored: bool = True, reset: Sequence[str] = ()
) -> Report:
    """Converges a home directory. It never raises, because the user needs a shell most when their volume is broken.

    A dry run can be made before the packages are `vendored`, and then leaves out what depends on their files.
    """
    if swap.is_under_way(places.home):
        return Report([], [], [HALF_RESTORED])
    try:
        if dry_run:
            seen = observe(manifest, places, settings_file.read(places.settings))
            return plan(manifest, seen if vendored else without_packages(seen), list(reset)).report
        with one_at_a_time(places):
            return _converge(manifest, places, list(reset))
    except EntryError as error:
        problem = str(error)
    except RecursionError:
        problem = f"{places.settings} is nested too deeply to read. It is untouched."
    except OSError as error:
        named = error.filename2 or error.filename or places.agent
        problem = describe(error, os.path.dirname(named) if named.endswith((".lock", writing.DRAFT)) else named)
    except Exception as error:
        problem = f"pibox could not understand the files in {places.agent}: {error!r}. No file was left half written."
    return Report([], [], [problem])


def _converge(manifest: Manifest, places: Places, reset: list[str]) -> Report:
    lock = partial(settings_file.pi_lock, places.settings)
    # The slow part, writing and syncing, happens outside pi's lock, unless pi keeps getting in first.
    for _ in range(3):
        with lock():
            settings = settings_file.read(places.settings)
        seen = observe(manifest, places, settings)
        planned = plan(manifest, seen, reset)
        if apply(planned, seen, lock):
            return planned.report
    with lock():
        seen = observe(manifest, places, settings_file.read(places.settings))
        planned = plan(manifest, seen, reset)
        if not apply(planned, seen, nullcontext):
            raise EntryError(f"Something keeps writing {places.settings} without pi's lock. It is untouched.")
    return planned.report
