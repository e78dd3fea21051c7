"""The base class of changes that take several steps, and must happen wholly or not at all."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Generic, Self, TypeVar

from pibox.core import effects, journal
from pibox.core.effects import Effect
from pibox.core.errors import PiboxError

log = logging.getLogger(__name__)


Place = TypeVar("Place")


class Operation(Generic[Place]):
    """A subclass is a dataclass. Its fields are kept in the journal, so they must be JSON values.

    The body of `running` stages the change, and calls `record` once there is no way back. `finish_or_roll_back`
    then runs in every case: at the normal end, after an error or Ctrl-C, and in the next command after a kill. So it
    must be safe to run at any point, and more than once.
    """

    kind: ClassVar[str]  # its name in the journal
    subject: ClassVar[str] = ""  # what it changes, such as "the box". Empty if the user need not hear of it

    _on: Place
    _entry: journal.JournalEntry
    _is_abandoned = False  # whether a later command is recovering it

    @property
    def on(self) -> Place:
        """What it works on, such as an engine. The journal cannot hold that, so each command gives it."""
        return self._on

    def finish_or_roll_back(self) -> str:
        """Finishes the change or rolls it back, and returns a sentence that says which."""
        raise NotImplementedError

    def can_recover_on(self, on: Place) -> bool:
        """Whether a command that works there can finish it or roll it back."""
        return True

    def needs_repeating(self) -> bool:
        """Whether the next command must recover it again, after it has failed or was interrupted."""
        return False

    def record(self, **facts: Any) -> None:
        self._entry.add(facts, sync=True)
        vars(self).update(facts)

    @contextmanager
    def running(self, on: Place) -> Iterator[Self]:
        facts = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        self._on, self._entry, self._is_abandoned = on, journal.begin(self.kind, facts), False
        try:
            yield self
            self._report(self.finish_or_roll_back())
            self._entry.remove()
        except BaseException:
            self._recover_after_failure()
            raise
        finally:
            self._entry.release()

    def _recover_after_failure(self) -> None:
        self._report(f"pibox could not finish with {self.subject}. The next command finishes or undoes that change.")
        try:
            self._report(self.finish_or_roll_back())
        except (PiboxError, OSError) as error:  # the first error says more
            log.debug("Could not recover %s: %s", self.kind, error)
        else:
            if not self.needs_repeating():
                self._entry.remove()

    def _report(self, sentence: str) -> None:
        if self.subject:
            effects.report(Effect(self.subject, sentence))

    @classmethod
    def abandoned(cls, on: Place, /, **wanted: Any) -> list[Self]:
        """Returns the abandoned operations that have these values. It only looks."""
        found = (cls._from(journal.facts_of(path), on, wanted) for path in journal.abandoned(cls.kind))
        return [operation for operation in found if operation]

    @classmethod
    def recover_abandoned(cls, on: Place, /, **wanted: Any) -> list[Self]:
        """Recovers the abandoned operations that have these values, and returns them.

        The caller holds the lock that they ran under.
        """
        recovered = []
        for path in journal.abandoned(cls.kind):
            if (operation := cls._from(journal.facts_of(path), on, wanted)) and (entry := journal.adopt(path)):
                try:
                    # Another command may have got further with it since it was read.
                    vars(operation).update(journal.facts_of(path), _on=on, _entry=entry, _is_abandoned=True)
                    operation._recover_for_earlier_command()
                    recovered.append(operation)
                    entry.remove()
                finally:
                    entry.release()
        return recovered

    def _recover_for_earlier_command(self) -> None:
        try:
            sentence = self.finish_or_roll_back()
        except PiboxError as error:
            error.message = f"An interrupted pibox command left {self.subject or 'work'} unfinished. {error.message}"
            error.hint = f"{error.hint} If it cannot be finished, delete {self._entry.path} to give it up.".strip()
            raise
        if self.subject and sentence:
            log.info("An earlier pibox command was interrupted. %s", sentence)

    @classmethod
    def _from(cls, facts: dict[str, Any], on: Place, wanted: dict[str, Any]) -> Self | None:
        if not facts or any(facts[name] != value for name, value in wanted.items()):
            return None
        operation = cls(**facts)
        return operation if operation.can_recover_on(on) else None
