"""Turns the tokens in an Include's path into Match lines, so that each connection gets only its own files."""

from __future__ import annotations

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import islice, product

from .host_files import TOKEN, as_glob

CRITERIA = {"%n": "originalhost", "%h": "host", "%r": "user"}
SPLIT_LIMIT = 1000  # `%n-%r` splits web-1-bob in two ways
_VALUE = re.compile(r"""[^/,*?!\s"'\\%\[]+""")  # others are in no host's name, or mean something else to Match
Values = tuple[tuple[str, str], ...]  # each token with its value


def files_by_values(pattern: str, paths: list[str]) -> dict[Values, list[str]]:
    """Groups the paths by the values of the tokens for which ssh reads them."""
    groups: dict[Values, list[str]] = {}
    for path in paths:
        splits = list(islice(_splits(pattern, path), SPLIT_LIMIT + 1))
        if len(splits) > SPLIT_LIMIT:
            raise ValueError(f"its tokens match {path} in more than {SPLIT_LIMIT:,} ways")
        for values in dict.fromkeys(splits):
            groups.setdefault(values, []).append(path)
    return groups


def _splits(pattern: str, path: str) -> Iterator[Values]:
    token = next((found for found in TOKEN.finditer(pattern) if found[0] in CRITERIA), None)
    if not token:
        if fnmatchcase(path, as_glob(pattern)):
            yield ()
        return
    before, after = as_glob(pattern[: token.start()]), pattern[token.end() :]
    starts = [start for start in range(len(path)) if fnmatchcase(path[:start], before)]
    ends = [end for end in range(len(path) + 1) if fnmatchcase(path[end:], as_glob(after))]
    for start, end in product(starts, ends):
        if _VALUE.fullmatch(value := path[start:end]):
            for others in _splits(after.replace(token[0], value), path[end:]):
                yield ((token[0], value), *others)


def conditions(groups: list[Values], local_user: str | None) -> list[tuple[list[str], Values]]:
    """Returns the words of a Match line for each group, in an order in which at most one group applies.

    ssh expands a token once, but a file that sets HostName or User changes what the next Match line sees. A file can
    set them only while they have their defaults, the alias and the local user. So those cases come last.
    """
    ranked = []
    for values in groups:
        words = [word for token, value in values for word in (CRITERIA[token], value)]
        is_default_user = ("%r", local_user) in values
        if host := dict(values).get("%h"):
            ranked.append(((False, is_default_user), [*words, "!originalhost", host], values))
            words = [*words, "originalhost", host]
        ranked.append(((True, is_default_user), words, values))
    return [(words, values) for _, words, values in sorted(ranked)]
