"""The record: what pibox last wrote on a volume. pibox undoes only what stands here."""

from __future__ import annotations

from typing import Any, NamedTuple

from . import exact_json

FORMAT = 1


class Record(NamedTuple):
    packages: dict[str, dict[str, Any]]  # each path that we registered, with the filters that we gave it
    settings: dict[str, Any]  # the defaults that we last offered

    @classmethod
    def empty(cls) -> Record:
        return cls({}, {})


class Stored(NamedTuple):
    """The record file. While settings.json is being replaced it holds the record of both outcomes."""

    record: Record
    pending: Record | None = None

    def encode(self) -> bytes:
        pending = {"pending": self.pending._asdict()} if self.pending else {}
        return exact_json.encode({"format": FORMAT, **self.record._asdict(), **pending})


class NewerRecord(Exception):
    pass


def parse_record(content: bytes) -> Stored:
    """Raises ValueError for anything that this pibox would not have written."""
    stored = exact_json.loads(content.decode("utf-8-sig"))
    if not isinstance(stored, dict) or not isinstance(stored.get("format"), exact_json.Number):
        raise ValueError("it names no format")
    if float(stored["format"].text) > FORMAT:
        raise NewerRecord
    return Stored(_record(stored), _record(stored["pending"]) if "pending" in stored else None)


def _record(stored: Any) -> Record:
    if not isinstance(stored, dict) or not all(isinstance(stored.get(field), dict) for field in Record._fields):
        raise ValueError("a part of it is missing")
    record = Record(*(stored[field] for field in Record._fields))
    if not all(isinstance(filters, dict) for filters in record.packages.values()):
        raise ValueError("its packages are malformed")
    return record
