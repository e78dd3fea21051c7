"""Opens a project's files, which anyone may have written. It follows no link out of the project, and limits sizes."""

import io
import json
import os
import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import json5
import yaml

from pibox.core.errors import BadInput
from pibox.core.files import read_limited
from pibox.features.projects.detection.findings import HINT, Findings, Unusable, one_line
from pibox.project.config.layer import parse_layer
from pibox.project.config.project import Project
from pibox.targets.box import git
from pibox_entry.snapshots.scope import REBUILDABLE

SIZE_LIMIT, LOCK_LIMIT = 1, 16  # MiB
COMMENTED_JSON_LIMIT = 64  # KiB, because its parser is slow
FOLDER_LIMIT, PROJECT_LIMIT, YAML_LIMIT = 1000, 5, 100_000
WORKFLOWS, WORKFLOW_LIMIT = ".github/workflows/", 40
TEST_FILE = re.compile(
    r"(.*/)?((tests?|spec|__tests__)/.*|test_[^/]*|[^/]*[._](test|spec)|conftest)\.(py|[cm]?[jt]s|go|rs|rb)"
)
NOT_A_TEST = re.compile(r"(^|/)(docs?|\w*examples?|bench\w*|vendor|node_modules|\w*data|fixtures|samples?)/")
TEST_FILE_LIMIT = 1000
BINDINGS = re.compile(r"(.*[-_])?(js|node|npm|wasm|py|python|go|ruby|java|bindings?|editors?|vscode)/")
SIDE_FOLDER = re.compile(
    r"(?i)(docs?|.*examples?|samples?|demos?|(web)?site|www|bench.*|scripts|_?tools|vendor|test.*)/"
)


class _TextLoader(yaml.SafeLoader):
    """Reads 5432:5432, 3.10 and no as they are written, and ignores tags such as Compose's !reset."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if not (isinstance(node, yaml.ScalarNode) and node.tag.endswith(":null")):
            kinds: dict[type, str] = {yaml.MappingNode: "map", yaml.SequenceNode: "seq", yaml.ScalarNode: "str"}
            node.tag = f"tag:yaml.org,2002:{kinds[type(node)]}"
        return super().construct_object(node, deep)

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Keeps each key once, or merges of merges would double in size at each step."""
        super().flatten_mapping(node)
        named = ((key, value) for key, value in node.value if isinstance(key, yaml.ScalarNode) and key.value)
        node.value = list({key.value: (yaml.ScalarNode("", key.value), value) for key, value in named}.values())


class ProjectFiles:
    """A name is relative to the workspace. Each reader returns None for a file that is absent or may not be read."""

    def __init__(self, project: Project, found: Findings) -> None:
        self.project, self.root, self._found = project, project.workspace.root, found
        self._listed: dict[str, dict[str, bool]] = {}  # whether each entry is a plain folder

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

    def exists(self, name: str) -> bool:
        return os.path.lexists(self.root / name)

    @cached_property
    def tracked(self) -> list[str]:
        return list(filter(str.isprintable, git.all_tracked(self.project.workspace)))

    @cached_property
    def workflows(self) -> dict[str, str]:
        """The text of each GitHub workflow."""
        names = self.having(WORKFLOWS, ["*.yml", "*.yaml"])[:WORKFLOW_LIMIT]
        return {WORKFLOWS + name: self.code(WORKFLOWS + name) for name in names}

    @property
    def workflow_text(self) -> str:
        return "\n".join(self.workflows.values())

    @cached_property
    def tests(self) -> dict[str, str]:
        """The code of the test files that git tracks, without those that are too large or not UTF-8."""
        texts = {}
        names = (name for name in self.tracked if TEST_FILE.fullmatch(name) and not NOT_A_TEST.search(name))
        for name in sorted(names, key=lambda name: name.count("/"))[:TEST_FILE_LIMIT]:
            with suppress(BadInput):
                texts[name] = self.code(name)
        return texts

    def is_tracked(self, name: str) -> bool:
        return bool(git.tracked(self.project.workspace, [name], ignore_failure=True))

    def names(self, folder: str) -> list[str]:
        return sorted(self._entries(folder))

    def folders(self, name: str) -> list[str]:
        """Returns the names of the plain folders in a folder."""
        return sorted(name for name, is_folder in self._entries(name).items() if is_folder)

    def having(self, folder: str, patterns: Sequence[str]) -> list[str]:
        """Returns the names in a folder that match, in the order of the patterns."""
        others = [name for name, is_folder in sorted(self._entries(folder).items()) if not is_folder]
        return [name for pattern in patterns for name in others if fnmatchcase(name, pattern)]

    def _entries(self, folder: str) -> dict[str, bool]:
        if folder not in self._listed:
            self._listed[folder] = {}
            with suppress(Unusable, OSError), os.scandir(self.place_of(folder)) as entries:
                printable = (each for each in islice(entries, FOLDER_LIMIT) if each.name.isprintable())
                self._listed[folder] = {each.name: each.is_dir(follow_symlinks=False) for each in printable}
        return self._listed[folder]

    def projects(self, markers: Sequence[str], *, is_one_build: bool = False) -> list[str]:
        """Returns the top folder, and such folders as backend/ if the top has none of the markers.

        With `is_one_build`, the top's own file is taken to cover those folders.
        """
        inner = (f"{name}/" for name in self.folders("") if not name.startswith(".") and name not in REBUILDABLE)
        marked = {folder: names[0] for folder in inner if (names := self.having(folder, markers))}
        ignored = git.ignored(self.project.workspace) if marked else []
        marked = {folder: name for folder, name in marked.items() if folder not in ignored}
        has_top = bool(self.having("", markers))
        has_bindings = bool(self.having("", ("Cargo.toml", "go.mod", "CMakeLists.txt")))
        sides = (SIDE_FOLDER, BINDINGS) if has_bindings else (SIDE_FOLDER,)
        main = (each for each in marked if not any(side.fullmatch(each) for side in sides))
        taken = [] if has_top else list(main)[:PROJECT_LIMIT]
        for folder, name in marked.items():
            is_covered = (has_top and is_one_build) or folder.startswith(("test", "requirements"))
            if folder not in taken and not is_covered:
                advice = "If the tests need it, add the command that installs it to box.on_create."
                self._found.skip(folder + name, "", f"pibox takes it for a side project. {advice}")
        return ["", *taken]

    def _bytes(self, name: str, mebibytes: int) -> bytes | None:
        if not self.exists(name):
            return None
        with self._found.trying(name, ""):
            try:
                if (content := read_limited(self.place_of(name), mebibytes, "config", is_real=True)) is None:
                    raise Unusable("It is not a file.")
            except BadInput as error:
                raise BadInput("config", error.message, HINT) from None
            except OSError as error:
                raise self.refusal(name, None, str(error.strerror)) from None
            return content
        return None

    def text(self, name: str, mebibytes: int = SIZE_LIMIT) -> str | None:
        content = self._bytes(name, mebibytes)
        try:
            return None if content is None else io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise self.refusal(name, line, "not UTF-8 text. Save it as UTF-8") from None

    def code(self, name: str) -> str:
        """Returns a program's text, or nothing. pibox only searches it, so a name in another encoding does no harm."""
        content = (self._bytes(name, SIZE_LIMIT) if self.has(name) else None) or b""
        if content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
            raise self.refusal(name, 1, "not UTF-8 text. Save it as UTF-8")
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", "replace").read()

    def lock(self, name: str) -> str:
        """Returns the text of a lock that is only searched, because parsing a large one would take seconds."""
        text = "" if name.endswith(".lockb") else self.text(name, LOCK_LIMIT) or ""
        if conflict := re.search(r"(?m)^<{7} ", text):
            raise self.refusal(name, text.count("\n", 0, conflict.start()) + 1, "a merge conflict is not resolved")
        return text

    def xml(self, name: str) -> str:
        """Returns the document without its comments and the space around its texts."""
        try:
            return ElementTree.canonicalize(from_file=io.BytesIO(self._bytes(name, SIZE_LIMIT) or b""), strip_text=True)
        except ElementTree.ParseError as error:
            raise self.refusal(name, error.position[0], f"not valid XML: {error.msg.partition(':')[0]}") from None
        except (LookupError, ValueError):
            raise self.refusal(name, 1, "not valid XML in an encoding that pibox reads. Save it as UTF-8") from None

    def yaml(self, name: str) -> dict[str, Any] | None:
        """Each value is a text, None, a list or a table."""
        if (text := self.text(name)) is None:
            return None
        try:
            content = yaml.load(text, _TextLoader) or {}
            if sum(1 for _ in islice(_values_in(content), YAML_LIMIT + 1)) > YAML_LIMIT:
                raise self.refusal(name, None, f"with its aliases, it is over the limit of {YAML_LIMIT:,} values")
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else None
            raise self.refusal(name, line, f"not valid YAML: {one_line(str(error.problem))}") from None
        except yaml.reader.ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            raise self.refusal(name, line, "not valid YAML: it has a control character") from None
        except RecursionError:
            raise self.refusal(name, None, "nested too deeply") from None
        if not isinstance(content, dict):
            raise self.refusal(name, 1, "must hold names and values")
        return content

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


def _values_in(content: object) -> Iterator[object]:
    yield content
    for each in content.values() if isinstance(content, dict) else content if isinstance(content, list) else ():
        yield from _values_in(each)


def _parse_commented(text: str) -> Any:
    """Reads the text as JavaScript does: 8000.0 is 8000, and two \\u escapes can be one character."""
    return json.loads(json.dumps(json5.loads(text)), parse_float=_number)


def _number(text: str) -> int | float:
    return int(number) if (number := float(text)).is_integer() else number
