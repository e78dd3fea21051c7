"""Reads a git config, and turns a setting into a comment and back.

git has no way to say where in a file a setting is, and starting it for each one would take too long. So this follows
the grammar in git's config.c. It accepts nothing that git reads differently, which a property test checks.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

SET_ASIDE = "# pibox set this aside. To get it back, run `pibox trust`: "
PUT_BACK = " # pibox put this back"
ESCAPE = r'\\(?:[tbn\\"]|\r?\n)'
SETTING = rf"""(?P<name>[A-Za-z][A-Za-z0-9-]*) [ \t]*
    (?: = (?P<value> (?: [^"\\\n\#;\0] | {ESCAPE} | " (?: [^"\\\n\0] | {ESCAPE} )* " )* ) (?: [\#;] [^\n]* )? )?
    (?= \r?\n | \Z )"""
TOKEN = re.compile(
    rf"""(?x) [ \t\r\n]+ | \A\ufeff | (?P<aside> {re.escape(SET_ASIDE)} )? {SETTING} | [\#;] [^\n]*
    | \[ (?P<section> [A-Za-z0-9.-]+ ) (?: [ \t]+ " (?P<subsection> (?: [^"\\\n\0] | \\[^\n\0] )* ) " )? \]"""
)
ESCAPED = {"\\t": "\t", "\\b": "\b", "\\n": "\n", "\\\\": "\\", '\\"': '"', "\\\n": "", "\\\r\n": ""}
CAN_REPEAT = re.compile(r".*\.(url|pushurl|insteadof|pushinsteadof|helper)|include(if)?\..*", re.S)


class Setting(NamedTuple):
    key: str
    value: str
    is_aside: bool
    start: int
    end: int


def parse(text: str) -> list[Setting] | None:
    """Returns the settings, also those that have been set aside. Returns None if the text is not a config."""
    settings, section, place = [], "", 0
    while place < len(text):
        token = TOKEN.match(text, place)
        if token and token["aside"] and "\n" in token[0]:  # to git, a comment ends with its line
            place = text.index("\n", place)
            continue
        if not token:
            return None
        place = token.end()
        if token["section"]:
            subsection = "" if token["subsection"] is None else re.sub(r"\\(.)", r"\1", token["subsection"]) + "."
            section = f"{token['section'].lower()}.{subsection}"
        elif token["name"]:
            value = "true" if token["value"] is None else _unquoted(token["value"])
            settings.append(Setting(section + token["name"].lower(), value, bool(token["aside"]), *token.span()))
    return settings


def _unquoted(written: str) -> str:
    value, blanks, is_quoted = "", "", False
    for piece in re.findall(rf'{ESCAPE}|[^"\\ \t\r]+|.', written):
        if piece in " \t\r" and not is_quoted:
            blanks += piece if value else ""
            continue
        value, blanks = value + blanks, ""
        if piece == '"':
            is_quoted = not is_quoted
        else:
            value += ESCAPED.get(piece, piece)
    return value


def quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", "\\n") + '"'


def _line(key: str, value: str) -> str:
    return f"{key.rpartition('.')[2]} = {quoted(value)}"


def as_config(settings: Sequence[tuple[str, str]]) -> str:
    lines = []
    for key, value in settings:
        section, *subsection, _ = key.split(".")
        header = f"{section} {quoted('.'.join(subsection))}" if subsection else section
        lines.append(f"[{header}] {_line(key, value)}")
    return "\n".join(lines)


def waiting(text: str, settings: Sequence[Setting]) -> list[Setting]:
    """Returns what is set aside, unless its key has been given another value since. That one is the newer wish."""
    newer = {each.key for each in _own(text, settings) if not CAN_REPEAT.fullmatch(each.key)}
    return [each for each in settings if each.is_aside and each.key not in newer]


def _own(text: str, settings: Sequence[Setting]) -> list[Setting]:
    """Returns the settings that count, and that are no stand-in for one that is aside."""
    return [each for each in settings if not (each.is_aside or text.endswith(PUT_BACK, each.start, each.end))]


def set_aside(text: str, settings: Sequence[Setting], unwanted: Sequence[Setting], before: Sequence[Setting]) -> str:
    """Turns the unwanted settings into comments. A value that one of them has replaced since `before` is put back."""
    keys, new = {each.key for each in unwanted}, {each[:2] for each in unwanted}
    present = {each[:2] for each in settings if not each.is_aside}
    replaced: dict[str, str] = {}
    for old in (each for each in before if each.key in keys and not each.is_aside and each[:2] not in present):
        replaced[old.key] = f"{replaced.get(old.key, '')}{_line(*old[:2])}{PUT_BACK}\n\t"
    edits = {each: f"{replaced.pop(each.key, '')}{SET_ASIDE}{_line(*each[:2])}" for each in unwanted}
    for older in (each for each in _own(text, settings) if each.key in keys and not CAN_REPEAT.fullmatch(each.key)):
        edits.setdefault(older, f"{_line(*older[:2])}{PUT_BACK}")
    for older in (each for each in settings if each.is_aside and each.key in keys):
        if older[:2] in new or not CAN_REPEAT.fullmatch(older.key):
            edits[older] = ""
    return _edited(text, edits)


def restored(text: str, is_wanted: Callable[[Setting], bool]) -> str:
    """Turns the wanted comments into settings again, in place of the values that were put back for them."""
    settings = parse(text) or []
    edits = {each: _line(*each[:2]) for each in settings if each.is_aside and is_wanted(each)}
    keys = {each.key for each in edits}
    edits |= {each: "" for each in settings if each.key in keys and text.endswith(PUT_BACK, each.start, each.end)}
    return _edited(text, edits)


def _edited(text: str, edits: dict[Setting, str]) -> str:
    parts, place = [], 0
    for setting in sorted(edits, key=lambda each: each.start):
        between = text[place : setting.start]
        parts += [between, edits[setting]] if edits[setting] else [between.rstrip(" \t").removesuffix("\n")]
        place = setting.end
    return "".join([*parts, text[place:]])
