"""Builds a helper's image while the command does other work.

Whatever needs such an image asks for it in the usual way, and so waits for this build, or repeats one that failed.
"""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

from pibox.image import builder
from pibox.system.engine import Engine

log = logging.getLogger(__name__)
_scope: ContextVar[tuple[ThreadPoolExecutor, builder.Unattended] | None] = ContextVar("side builds", default=None)


@contextmanager
def allowed() -> Iterator[None]:
    """The block's end waits for its side builds. After an error or Ctrl-C, it stops them first."""
    unattended = builder.Unattended()
    with ThreadPoolExecutor(2) as threads:
        token = _scope.set((threads, unattended))
        try:
            yield
            threads.shutdown()
        finally:
            unattended.stop()
            _scope.reset(token)


def start(engine: Engine, build: Callable[[], object]) -> bool:
    """Returns whether it has started. Only BuildKit runs a step once if two builds need it at the same time."""
    if not (scope := _scope.get()) or engine.info.has_podman_cli or not builder.has_buildkit(engine):
        return False
    threads, unattended = scope
    started = threads.submit(unattended.run, build)
    started.add_done_callback(lambda done: log.debug("A side build has ended: %s", done.exception() or "well"))
    return True
