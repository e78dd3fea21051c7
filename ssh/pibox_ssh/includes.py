"""Follows Include, so that a box has a config that depends on no file of the host's."""

from __future__ import annotations

from .host_files import TOKEN, HostFiles, is_private_key
from .parse import Line, has_final_pass, lines_of
from .tokens import CRITERIA, conditions, files_by_values

DEPTH_LIMIT = 16
NESTING_LIMIT = 14  # of parts. ssh allows 16 levels, and uses two of them to reach the first part
FILE_LIMIT, LINE_LIMIT, BYTE_LIMIT = 5000, 100_000, 64 * 2**20  # of all files together
FILE_LINE_LIMIT = 500_000
MUX_BEGIN, MUX_END = "# >>> pibox ssh-mux >>>", "# <<< pibox ssh-mux <<<"


class Gathered:
    """`parts[0]` is the whole. An Include under a condition stays one, and names another part by its number."""

    def __init__(self, files: HostFiles) -> None:
        self.files = files
        self.parts: list[list[Line]] = [[]]
        self.sources: list[str] = []
        self.patterns: list[str] = []  # all that was looked for, found or not
        self.notes: list[str] = []
        self.line_count = self.byte_count = 0
        self.unread: list[str] = []  # those of the notes that are about a whole file
        for path in files.spec.configs:
            self.patterns.append(path)
            if files.find(path):
                self.parts[0] += self._inline(path, "", (), 0)
            elif path in files.spec.include:
                self.notes.append(f"ssh.include names {path}, which does not exist.")

    @property
    def lines(self) -> list[Line]:
        return [line for part in self.parts for line in part]

    def _note_unread(self, note: str) -> None:
        self.notes.append(note)
        self.unread.append(note)

    def _inline(self, path: str, origin: str, above: tuple[str, ...], nesting: int) -> list[Line]:
        """Returns a file's lines with its Includes pasted in, so they use none of ssh's 16 levels of nesting."""
        try:
            content = self._read(path, above, nesting)
        except OSError as error:
            self._note_unread(
                f"{origin or path}: dropped{f' the Include of {path}' if origin else ''}: {error.strerror}."
            )
            return []
        self.sources.append(path)
        lines, everywhere, in_mux_block = [], True, False
        for line in lines_of(content, path):
            self.line_count += 1
            if line.text in (MUX_BEGIN, MUX_END):  # the box has ControlMaster settings of its own
                in_mux_block, everywhere = line.text == MUX_BEGIN, True
                lines.append(Line.of("Match all"))
            elif line.keyword == "include" and not in_mux_block:
                lines += self._include(line, everywhere, (*above, path), nesting)
            elif line.keyword and not in_mux_block:
                if line.opens_block:
                    everywhere = (line.keyword, line.words) in (("host", ["*"]), ("match", ["all"]))
                lines.append(line)
        return [*lines, Line.of("Match all")]

    def _read(self, path: str, above: tuple[str, ...], nesting: int) -> bytes:
        if path in above:
            raise OSError(0, "it includes itself")
        if len(above) > DEPTH_LIMIT:
            raise OSError(0, f"it is past the limit of {DEPTH_LIMIT} levels")
        if nesting > NESTING_LIMIT:
            raise OSError(0, f"it is past the limit of {NESTING_LIMIT} levels of Include under Host or Match")
        if len(self.sources) >= FILE_LIMIT or self.line_count > LINE_LIMIT or self.byte_count > BYTE_LIMIT:
            raise OSError(0, f"the config is past the limit of {FILE_LIMIT:,} files, {LINE_LIMIT:,} lines or 64 MiB")
        content = self.files.read(path)
        self.byte_count += len(content)
        if content.count(b"\n") > FILE_LINE_LIMIT:
            raise OSError(0, f"it is over the limit of {FILE_LINE_LIMIT:,} lines in one file")
        if b"\0" in content:
            raise OSError(0, "it is not UTF-8 text")
        if is_private_key(content):
            raise OSError(0, "it is a private key")
        return content

    def _include(self, line: Line, everywhere: bool, above: tuple[str, ...], nesting: int) -> list[Line]:
        nesting += 0 if everywhere else 1
        inner: list[Line] = []
        is_missing = not set(line.rest) & set("*?")
        for word in line.words:
            pattern = self.files.path(word)
            self.patterns.append(pattern)
            # Before OpenSSH 9.9, a percent sign was part of the file's name.
            tokens = set() if self.files.find(pattern) else set(TOKEN.findall(word)) & set(TOKEN.findall(pattern))
            if tokens - {"%%"}:
                is_missing = False
                inner += self._by_token(line, pattern, tokens - {"%%"}, above, nesting + 1)
                continue
            for path in self.files.matching(pattern):
                is_missing = False
                inner += self._inline(path, line.origin, above, nesting)
        if is_missing:
            self.notes.append(f"{line.origin}: dropped `{line.text.strip()}`: there is no such file.")
        return inner if everywhere or not inner else [self._as_part(inner, line.origin)]

    def _by_token(self, line: Line, pattern: str, tokens: set[str], above: tuple[str, ...], nesting: int) -> list[Line]:
        """Returns a Match block for each file that the tokens can name."""
        try:
            if others := sorted(tokens - set(CRITERIA)):
                raise ValueError(f"pibox can follow %n, %h and %r in an Include, but not {others[0]}")
            groups = files_by_values(pattern, self.files.matching(pattern))
        except ValueError as error:
            self._note_unread(f"{line.origin}: dropped the Include of {pattern}: {error}.")
            return []
        includes, first_part = {}, len(self.parts)
        for values, paths in groups.items():
            if inner := [each for path in paths for each in self._inline(path, line.origin, above, nesting)]:
                includes[values] = self._as_part(inner, line.origin)
        if has_final_pass([each for part in self.parts[first_part:] for each in part if each.keyword == "match"]):
            self.notes.append(
                f"{line.origin}: a file of {pattern} has `Match final`, so ssh in the box reads the config a second "
                "time for every host."
            )
        lines = []
        for words, values in conditions(list(includes), self.files.spec.user):
            lines += [Line.of("Match", line.origin).with_words(words), includes[values]]
        return [*lines, Line.of("Match all")]

    def _as_part(self, lines: list[Line], origin: str) -> Line:
        self.parts.append(lines)
        return Line.of(f"Include {len(self.parts) - 1}", origin)
