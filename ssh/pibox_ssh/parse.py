"""ssh_config, a line at a time, as OpenSSH splits it."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase
from itertools import islice
from typing import NamedTuple

# ssh allows quotes in a keyword, and an equals sign or an empty word before it.
_KEYWORD = re.compile(
    r'[ \t\r]*(?:(?:=|"")[ \t\r]*)?(?![ \t\r#])([^ \t\r="]*"[^"]*"|[^ \t\r="]+)[ \t\r]*=?[ \t\r]*(.*)'
)
# The closing quote is optional, so that no match fails and backtracks. ssh itself rejects a line that lacks one.
_QUOTED = r"""["]((?:[^"\\]+|\\.?)*)"?|'((?:[^'\\]+|\\.?)*)'?"""
_WORD = re.compile(rf"""(?:\\[\\"' ]?|{_QUOTED}|[^ \t"'\\]+)+""")
_PIECE = re.compile(rf"""\\([\\"' ])|{_QUOTED}""")


class Line(NamedTuple):
    origin: str  # FILE:NUMBER, where the user wrote it
    text: str
    keyword: str  # in lower case
    rest: str

    @classmethod
    def of(cls, text: str, origin: str = "") -> Line:
        found = _KEYWORD.match(text)
        return cls(origin, text, found[1].replace('"', "").lower(), found[2]) if found else cls(origin, text, "", "")

    @property
    def words(self) -> list[str]:
        words = []
        for word in (found[0] for found in _WORD.finditer(self.rest)):
            if word.startswith("#"):
                break
            words.append(_PIECE.sub(lambda m: m[1] or re.sub(r"""\\([\\"'])""", r"\1", m[2] or m[3] or ""), word))
        return words

    @property
    def opens_block(self) -> bool:
        return self.keyword in ("host", "match")

    def with_words(self, words: list[str]) -> Line:
        keyword = self.text[: len(self.text) - len(self.rest)].strip(" \t\r=")  # as the user spelled it
        return Line.of(" ".join([keyword, *map(quote, words)]), self.origin)

    def dropped(self) -> Line:
        """Comments the line out.

        A Host or Match line instead matches nothing, so its options stay in their own block.
        """
        return Line.of(f"Host !* # {self.text.strip()}" if self.opens_block else f"# {self.text.strip()}", self.origin)


def quote(word: str) -> str:
    return word if re.fullmatch(r"""[^\s"'\\#=]+""", word) else '"' + re.sub(r'([\\"])', r"\\\1", word) + '"'


def lines_of(content: bytes, name: str) -> list[Line]:
    """Returns the lines that are not blank. Bytes that are not UTF-8 are kept, because ssh accepts them."""
    texts = enumerate(content.decode("utf-8-sig", "surrogateescape").split("\n"), 1)
    return [Line.of(text.rstrip(), f"{name}:{number}") for number, text in texts if text.strip()]


def encode(lines: list[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode("utf-8", "surrogateescape")


def aliases(lines: list[Line]) -> list[str]:
    names = (word for line in lines if line.keyword == "host" for word in line.words)
    return list(dict.fromkeys(name for name in names if not set(name) & set("*?!")))


def criteria(line: Line) -> list[list[str]]:
    """Splits a Match line into its tests. Each is a name in lower case, with any `!`, and then any argument."""
    found, words = [], iter(line.words)
    for word in words:
        name, equals, argument = word.partition("=")
        takes_a_word = name.lower().lstrip("!") not in ("all", "canonical", "final")
        found.append([name.lower(), *([argument] if equals else islice(words, 1) if takes_a_word else [])])
    return found


def has_final_pass(lines: list[Line]) -> bool:
    """Returns whether the config has ssh read it a second time."""
    is_asked_for = any(["final"] in criteria(line) for line in lines if line.keyword == "match")
    return is_asked_for or any(line.keyword == "canonicalizehostname" and line.words != ["no"] for line in lines)


def matches(name: str, patterns: str) -> bool:
    hits = [pattern for pattern in patterns.split(",") if fnmatchcase(name, pattern.lstrip("!").replace("[", "[[]"))]
    return bool(hits) and not any(pattern.startswith("!") for pattern in hits)
