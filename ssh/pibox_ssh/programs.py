"""Finds the programs that a shell command in an ssh config runs, and that the box lacks."""

from __future__ import annotations

import re
import shutil

_QUOTED_OR_PLAIN = r"""(?:"[^"]*"?|'[^']*'?|\\.?|[<>]&?|[^\s"'\\;&|()`<>]+)+"""
_TOKEN = re.compile(rf"[;&|(`]|{_QUOTED_OR_PLAIN}")
_SEPARATORS = set(";&|(`")
_BEFORE_A_PROGRAM = re.compile(r"!|\{|if|then|elif|else|while|until|do|exec|time|\w+=.*|\d*[<>].+")
_BUILT_IN = re.compile(r"[\[}:.]|fi|for|done|cd|command|eval|exit|export|hash|read|set|source|type|unset")


def missing_program(command: str, home: str) -> str | None:
    """Returns the first such program. It does not look inside quotes, or into the scripts that the command runs."""
    is_program = True
    for word in _TOKEN.findall(command):
        if word in _SEPARATORS:
            is_program = True
        elif is_program and word in ("case", "[["):  # in these, a separator does not start a command
            return None
        elif is_program and not _BEFORE_A_PROGRAM.fullmatch(word):
            is_program, program = False, re.sub(r"""["']""", "", word)
            path = re.sub(r"^(~|%d|\$HOME|\$\{HOME\})(?=/)", lambda _: home, program)
            if not _BUILT_IN.fullmatch(program) and not shutil.which(path):
                return program
    return None
