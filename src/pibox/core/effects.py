"""What a command has done so far. The message after Ctrl-C or an error is made from this."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Effect(NamedTuple):
    subject: str  # a later effect on the same subject replaces an earlier one
    sentence: str
    is_news: bool = True  # False if it only says that the command has not touched the subject


_effects: ContextVar[dict[str, Effect] | None] = ContextVar("effects", default=None)


@contextmanager
def collecting(*, apart: bool = False) -> Iterator[dict[str, Effect]]:
    """Yields the effects by subject. A nested block shares those of the outer one, unless it is `apart`."""
    outer = None if apart else _effects.get()
    effects = {} if outer is None else outer
    token = _effects.set(effects)
    try:
        yield effects
    finally:
        _effects.reset(token)


def report(effect: Effect) -> None:
    if (effects := _effects.get()) is not None:
        effects[effect.subject] = effect


def untouched(subject: str, sentence: str) -> None:
    """Gives the sentence that is true until something is reported for this subject."""
    if (effects := _effects.get()) is not None:
        effects.setdefault(subject, Effect(subject, sentence, is_news=False))
