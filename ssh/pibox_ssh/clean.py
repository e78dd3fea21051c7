"""Adapts each line of the user's ssh config to the box, or drops it and says why."""

from __future__ import annotations

import os
import re

from .keys import KEY_ENDINGS, Mirror
from .parse import Line, criteria, matches
from .programs import missing_program
from .spec import Layout

# The options that name files of the host's. Only keys can be secret.
KEY_OPTIONS = ("identityfile",)
PUBLIC_OPTIONS = ("certificatefile", "userknownhostsfile", "globalknownhostsfile", "revokedhostkeys")
NO_FILE = ("none", "/dev/null")
PROVIDERS = ("pkcs11provider", "securitykeyprovider")
PROGRAM_OPTIONS = ("proxycommand", "knownhostscommand")
PROGRAM = r"""^(\s*\w+[\s=]+(?:exec\s+)?)("[^"]*"|'[^']*'|\S+)"""


class Drop(Exception):
    """The text completes "dropped this line: ..."."""


class Cleaner:
    def __init__(self, mirror: Mirror, layout: Layout, notes: list[str]) -> None:
        self.mirror, self.files, self.spec, self.layout, self.notes = (
            mirror,
            mirror.files,
            mirror.files.spec,
            layout,
            notes,
        )

    def __call__(self, line: Line) -> Line:
        try:
            return self._cleaned(line)
        except Drop as why:
            self.notes.append(f"{line.origin}: dropped `{line.text.strip()}`: {why}.")
            return line.dropped()

    def _cleaned(self, line: Line) -> Line:
        keyword = line.keyword
        if keyword == "ignoreunknown":  # so that each unknown option is named, and then dropped
            return line.dropped()
        if keyword == "match":
            return self._match(line)
        if keyword in PROGRAM_OPTIONS:
            return self._program(line)
        if keyword not in (*KEY_OPTIONS, *PUBLIC_OPTIONS, "controlpath", "identityagent", "forwardagent", *PROVIDERS):
            return line
        words = line.words
        if not words or words[0].lower() in (*NO_FILE, "yes", "no", "true", "false", "internal", "ssh_auth_sock"):
            return line
        if keyword == "controlpath":
            raise Drop("the box keeps its control sockets in a folder of its own")
        if keyword == "forwardagent":
            return line.with_words(["yes"])  # it names the host's agent, which is the box's only one
        if keyword == "identityagent":
            raise Drop('that agent is outside the box. keys = "agent" forwards the one in SSH_AUTH_SOCK')
        if keyword in PROVIDERS:
            if not os.path.exists(words[0]):
                raise Drop("the box has no such library")
            return line
        return self._paths(line, words)

    def _paths(self, line: Line, words: list[str]) -> Line:
        if words == ["NUL"]:  # Windows' /dev/null
            return line.with_words(["/dev/null"])
        endings = KEY_ENDINGS if line.keyword in KEY_OPTIONS else ("",)
        paths = [self._path(word, endings) for word in words]
        found = [path for path in paths if path]
        if line.keyword == "userknownhostsfile":  # ssh writes to the first, and the host's are read-only
            return line.with_words([self.layout.known_hosts, *found])
        if found:
            return line.with_words(found)
        if line.keyword == "revokedhostkeys":  # ssh then refuses every host, which is safer than trusting them all
            self.notes.append(f"{line.origin}: `{line.text.strip()}` names a file that the box does not have.")
            return line
        if line.keyword in KEY_OPTIONS and self.spec.keys == "agent":
            raise Drop("ssh picks the agent's key by its .pub file, which is missing. `ssh-keygen -y` creates it")
        raise Drop(
            "the box has no such file" + ("" if self.spec.keys != "mount" else f": only {self.spec.dir} is mounted")
        )

    def _path(self, word: str, endings: tuple[str, ...]) -> str | None:
        """An included file may be written for the box, and name what the user keeps there."""
        own = re.sub(r"^(~|%d)(?=/)", lambda _: self.layout.home, word)
        is_for_box = own.startswith(f"{self.layout.local}/") or (
            own.startswith(f"{self.layout.home}/") and os.path.exists(own)
        )
        return self.mirror.offer(self.files.path(word), endings) or (own if is_for_box else None)

    def _match(self, line: Line) -> Line:
        """In the box everyone is `developer`, so a test of the local user is decided here."""
        tests, user = criteria(line), self.spec.user
        for test in (test for test in tests if len(test) == 2):
            name, argument = test
            if name.lstrip("!") == "exec":
                self._note_missing_program(line, argument)
            elif user and name.lstrip("!") == "localuser":
                test[:] = ["originalhost", "*" if matches(user, argument) != name.startswith("!") else "!*"]
            elif user and name.lstrip("!") == "user" and matches(user, argument):
                test[1] += ",developer"  # whom ssh assumes until the default User, which comes last
        return line if tests == criteria(line) else line.with_words([word for test in tests for word in test])

    def _program(self, line: Line) -> Line:
        """Keeps the line even if its program is missing. Without it, ssh would bypass the user's proxy."""
        program = next((word for word in line.words if word != "exec"), "none")
        if re.search(r"[/\\]ssh(\.exe)?$|^ssh\.exe$", program):
            return Line.of(re.sub(PROGRAM, r"\1ssh", line.text), line.origin)
        if program != "none":
            self._note_missing_program(line, line.rest)
        return line

    def _note_missing_program(self, line: Line, command: str) -> None:
        if program := missing_program(command, self.layout.home):
            self.notes.append(
                f"{line.origin}: `{line.text.strip()}` runs a program that the box does not have: {program}."
            )
