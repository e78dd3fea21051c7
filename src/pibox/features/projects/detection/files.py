"""Opens a project's files, which anyone may have written. It follows no link out of the project, and limits sizes."""

import io
import json
import os
import re
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import json5

from pibox.core.errors import BadInput
from pibox.core.files import read_limited
from pibox.features.projects.detection.findings import HINT, Findings, Unusable, one_line
from pibox.project.config.layer import parse_layer
from pibox.project.config.project import Project

SIZE_LIMIT, LOCK_LIMIT = 1, 16  # MiB
COMMENTED_JSON_LIMIT = 64  # KiB, because its parser is slow
FOLDER_LIMIT = 1000


class ProjectFiles:
    """A name is relative to the workspace. Each reader returns None for a file that is absent or may not be read."""

    def __init__(self, project: Project, found: Findings) -> None:
        self.project, self.root, self._found = project, project.workspace.root, found

    def place_of(self, name: str) -> Path:
        """Returns where a name leads, which is in the workspace and is not hidden."""
        real = Path(os.path.realpath(self.root / name))
        if not real.is_relative_to(self.root):
            raise Unusable("It leads out of the project, where pibox does not read.")
        if any(real.is_relative_to(self.root / hidden) for hidden in self.project.hidden):
            raise Unusable("It is hidden by box.hide.")
        return real

    def has(self, name: str) -> bool:
        try:
            return os.path.isfile(self.place_of(name))
        except Unusable:
            return False

    def folders(self, name: str) -> list[str]:
        """Returns the names of the plain folders in a folder."""
        try:
            with os.scandir(self.place_of(name)) as entries:
                names = [each.name for each in islice(entries, FOLDER_LIMIT) if each.is_dir(follow_symlinks=False)]
        except (Unusable, OSError):
            return []
        return sorted(filter(str.isprintable, names))

    def text(self, name: str, mebibytes: int = SIZE_LIMIT) -> str | None:
        if not os.path.lexists(self.root / name):
            return None
        with self._found.trying(name, ""):
            try:
                if (content := read_limited(self.place_of(name), mebibytes, "config")) is None:
                    raise Unusable("It is not a file.")
                return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
            except UnicodeDecodeError as error:
                line = error.object.count(b"\n", 0, error.start) + 1
                raise self.refusal(name, line, "not UTF-8 text. Save it as UTF-8") from None
            except BadInput as error:
                raise BadInput("config", error.message, HINT) from None
            except OSError as error:
                raise self.refusal(name, None, str(error.strerror)) from None
        return None

    def lines(self, name: str) -> list[str] | None:
        """Returns the lines that are left without the # comments."""
        if (text := self.text(name)) is None:
            return None
        return [words for line in text.split("\n") if (words := line.partition("#")[0].strip())]

    def toml(self, name: str, mebibytes: int = SIZE_LIMIT) -> dict[str, Any] | None:
        if (text := self.text(name, mebibytes)) is None:
            return None
        try:
            content = parse_layer(name, self.root / name, text).content
            repr(content)  # which Python refuses for a hexadecimal number of thousands of digits
        except BadInput as error:
            raise BadInput("config", error.message, HINT) from None
        except ValueError:
            raise self.refusal(name, None, "a number in it is too long") from None
        return content

    def json(self, name: str, mebibytes: int = SIZE_LIMIT) -> dict[str, Any] | None:
        text = self.text(name, mebibytes)
        return None if text is None else self._object(name, text, json.loads)

    def commented_json(self, name: str) -> dict[str, Any] | None:
        if (text := self.text(name)) is None:
            return None
        if len(text.encode()) > COMMENTED_JSON_LIMIT << 10:
            raise BadInput("config", f"{self.root / name} is over the limit of {COMMENTED_JSON_LIMIT} KiB.", HINT)
        return self._object(name, text, _parse_commented)

    def _object(self, name: str, text: str, parse: Callable[[str], Any]) -> dict[str, Any]:
        if not text.strip():
            raise self.refusal(name, 1, "the file is empty")
        try:
            content = parse(text)
        except json.JSONDecodeError as error:
            raise self.refusal(name, error.lineno, f"not valid JSON: {error.msg} at column {error.colno}") from None
        except ValueError as error:  # json5 has the line only in its message
            placed = re.fullmatch(r"(?s)<string>:(\d+) (.*)", str(error))
            line, problem = (int(placed[1]), placed[2]) if placed else (1, str(error))
            raise self.refusal(name, line, f"not valid JSON: {one_line(problem)}") from None
        except RecursionError:
            raise self.refusal(name, None, "nested too deeply") from None
        if not isinstance(content, dict):
            raise self.refusal(name, 1, "must hold one object, in { and }")
        return content

    def refusal(self, name: str, line: int | None, problem: str) -> BadInput:
        return BadInput("config", f"{self.root / name}{f':{line}' if line else ''}: {problem}.", HINT)


def _parse_commented(text: str) -> Any:
    """Reads the text as JavaScript does: 8000.0 is 8000, and two \\u escapes can be one character."""
    return json.loads(json.dumps(json5.loads(text)), parse_float=_number)


def _number(text: str) -> int | float:
    return int(number) if (number := float(text)).is_integer() else number
