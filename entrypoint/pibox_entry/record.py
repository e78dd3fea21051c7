"""The record of what pibox last wrote on a volume. pibox undoes only what is recorded here."""

from __future__ import annotations

from typing import Any, NamedTuple

from . import exact_json

FORMAT = 1


class Record(NamedTuple):
    packages: dict[str, dict[str, Any]]  # by path: whether we `added` its entry, and the `filters` that we wrote
    settings: dict[str, Any]  # the leaves that we wrote
    files: dict[str, str]  # the digest of each file that we wrote, by its path under home
    links: dict[str, str]  # the target of each link that we made, by its path under the agent folder
    copies: dict[str, str]  # each entry of packages[] that we switched off, and the package that loads instead
    overrides: dict[str, str]  # the same for each item that we added to the `extensions` setting

    @classmethod
    def empty(cls) -> Record:
        return cls({}, {}, {}, {}, {}, {})


class Stored(NamedTuple):
    """The record file. While a plan is being applied it holds the record of both outcomes."""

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
    if not all(isinstance(each, dict) and isinstance(each.get("filters"), dict) for each in record.packages.values()):
        raise ValueError("its packages are malformed")
    named = [item for field in (record.files, record.links, record.copies, record.overrides) for item in field.values()]
    if not all(isinstance(item, str) for item in named):
        raise ValueError("a part of it is malformed")
    if any(path.startswith("/") or ".." in path.split("/") for path in (*record.files, *record.links)):
        raise ValueError("it names a path outside the home directory")
    return record
