"""Reads a Python project, which uv, Poetry or pip installs into a private .venv."""

import configparser
import posixpath
import re
import shlex
from collections import defaultdict
from contextlib import suppress
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from pibox.features.projects.detection import needs
from pibox.features.projects.detection.files import LOCK_LIMIT, ProjectFiles
from pibox.features.projects.detection.findings import (
    RANGE_LIMIT,
    Findings,
    Install,
    Unusable,
    expect,
    in_folder,
    table_at,
)
from pibox.features.projects.detection.python_extras import FOR_TESTS, packages_in, select
from pibox.features.projects.detection.versions import PIN
from pibox.features.projects.detection.workflows import installed_by_pip_in_ci, newest_in_ci

UV_LOCK, POETRY_LOCK, PYPROJECT = "uv.lock", "poetry.lock", "pyproject.toml"
ACTIVATED = ". .venv/bin/activate &&"  # a test may start a program of the environment
MARKERS = (UV_LOCK, POETRY_LOCK, PYPROJECT, "setup.py", "requirements.txt")
REQUIREMENTS = re.compile(r"(.*[-_])?requirements([-_.].*)?\.txt|requirements/.*\.txt|tests?/requirements\.txt")
OTHER_WORDS = {"requirements", "txt", "base", "common", "local", "development", *FOR_TESTS}  # in such a file's name
PREFERRED = ("3.13", "3.12", "3.11", "3.14", "3.10", "3.9")  # without a lock. The newest often lacks wheels
HINTED = re.compile(r"(?:FROM\s+python:|^python-|with Python |--python-version[ =])(3\.\d\d?)\b", re.MULTILINE)
PLAIN_REQUIREMENT = re.compile(r"(?i)[a-z][\w-]*(\[[\w,-]+])?([<>=~]=?[\d.*]+)?")
ONLY_FOR_CI = re.compile(
    r"(?i)(pip|wheel|build|twine|uv|poetry|pdm|hatch|[tn]ox.*|virtualenv|coveralls|codecov|flake8.*|ruff|black|isort"
    r"|mypy|pylint|pre-commit)(?![\w-])"
)
FOR_SOME_ENVIRONMENTS = re.compile(r"([\w.,{}!-]+): +(\w[\w.-]*) *((?:[<>=~!][^:]*)?)")  # in tox's deps
OLDEST_MINOR = 9  # that today's pip and Poetry work with
OLD_PYTHONS = r"python_(full_)?version (<|==)"
NEW_VENV = "python3 -m venv .venv"


def read(files: ProjectFiles, found: Findings) -> None:
    is_workspace = "workspace" in table_at(files.toml(PYPROJECT), "tool", "uv")
    for folder in files.projects(MARKERS, is_one_build=is_workspace):
        PythonProject(files, found, folder).read()


class PythonProject:
    def __init__(self, files: ProjectFiles, found: Findings, folder: str) -> None:
        self.files, self.found, self.folder = files, found, folder
        self.manifest = files.toml(folder + PYPROJECT) or {}
        self.poetry = table_at(self.manifest, "tool", "poetry")
        self.extras = table_at(self.manifest, "project", "optional-dependencies") | table_at(self.poetry, "extras")
        self.wanted = select(files, folder, self.manifest)
        self._packages_of_ci, self._files_of_ci = ([], []) if folder else installed_by_pip_in_ci(files)
        self._has_pins = False  # in a requirements file, which does not say whether they have wheels

    def read(self) -> None:
        files, found, folder = self.files, self.found, self.folder
        locks = ((name, files.toml(folder + name, LOCK_LIMIT)) for name in (UV_LOCK, POETRY_LOCK))
        present = [each for each in locks if each[1] is not None]
        if present[1:] and ("project" not in self.manifest or "poetry install" in files.workflow_text):
            present.reverse()
        name, lock = next(iter(present), ("", None))
        if lock is not None and not self.manifest:
            found.skip(folder + name, "", f"It cannot be installed without a {PYPROJECT} next to it.")
            return
        for other, _ in present[1:]:
            found.skip(folder + other, "", f"The project is installed from {name}, and not from this file.")
        file, packages = folder + (name or PYPROJECT), _tables_in((lock or {}).get("package"))
        if listed := table_at(lock, "metadata", "files"):  # where Poetry had them until its 1.3
            packages = [each | {"files": listed.get(str(each.get("name")))} for each in packages]
        names = {canonicalize_name(str(each.get("name"))) for each in packages} | self.wanted.names
        required = self._required(file, lock or {})
        if lock is not None:
            file_of_range, versions = required or (file, SpecifierSet())
            found.need(file_of_range, "python", _written(self._as_tested(_with_wheels(versions, packages))), versions)
        if name == UV_LOCK:
            self._add_uv(lock or {})
        elif name or "dependencies" in self.poetry or "group" in self.poetry:
            self._add_poetry(file)
        elif installed := self._add_pip():
            file, names = installed[0], names | installed[1]
        else:
            if required:
                found.need(required[0], "python", _written(required[1]), required[1])
            return
        if lock is None:
            self._choose_python(*(required or (file, SpecifierSet())))
        if self.wanted.left_out:
            advice = "The box goes without these extras or groups. If the tests need one, add it in box.on_create."
            found.skip(folder + PYPROJECT, ", ".join(self.wanted.left_out), advice)
        self._add_builders(file, packages)
        needs.add(found, file, names)
        if "pytest" in names or "pytest" in str([each.command for each in found.installs if each.place == folder]):
            found.tested_by(folder, f"{ACTIVATED} pytest")
        elif files.has(f"{folder}runtests.py"):
            found.tested_by(folder, f"{ACTIVATED} python runtests.py")
        elif files.has(f"{folder}manage.py"):
            found.tested_by(folder, f"{ACTIVATED} python manage.py test")
        elif inner := next((each for each in files.folders(folder) if self._has_django_tests(each)), None):
            found.tested_by(folder, f"{ACTIVATED} {in_folder(f'{inner}/', 'python manage.py test')}")
        elif any(name.startswith(folder) and "import unittest" in code for name, code in files.tests.items()):
            found.tested_by(folder, f"{ACTIVATED} python -m unittest")

    def _has_django_tests(self, folder: str) -> bool:
        return "test" in folder and self.files.has(f"{self.folder}{folder}/manage.py")

    def _required(self, lock_file: str, lock: dict[str, Any]) -> tuple[str, SpecifierSet] | None:
        places = [
            (self.folder + PYPROJECT, "requires-python", table_at(self.manifest, "project")),
            (self.folder + PYPROJECT, "python", table_at(self.poetry, "dependencies")),
            (lock_file, "requires-python", lock),
        ]
        for file, key, table in (place for place in places if place[1] in place[2]):
            with self.found.trying(file, key):
                return file, _range(_without_carets(table[key]) if key == "python" else table[key])
            break
        return None

    def _choose_python(self, file: str, required: SpecifierSet) -> None:
        texts = (self.files.code(self.folder + name) for name in ("runtime.txt", "requirements.txt", "Dockerfile"))
        hinted, tested = HINTED.findall("\n".join(texts)), self._as_tested(required)
        preferred = [each for each in PREFERRED if tested.contains(f"{each}.999")]
        fitting = (each for each in (*hinted, *preferred) if required.contains(f"{each}.999"))
        self.found.need(file, "python", chosen := next(fitting, _written(required)), required)
        if self._has_pins and not (hinted or self.found.tools["python"].choices or tested != required):
            advice = f"No file says which Python they are for. If one fails to build on {chosen}, lower tools.python."
            self.found.skip(file, "the age of its pins", advice)

    def _as_tested(self, versions: SpecifierSet) -> SpecifierSet:
        """Leaves out the Pythons that are newer than any in the project's CI."""
        major, minor = newest_in_ci(self.files, "python")
        return _up_to(versions, minor) if major == 3 and minor >= OLDEST_MINOR else versions

    def _install(self, file: str, command: str, done_already: str) -> None:
        wanted = None if self.found.runs(done_already) else command
        self.found.installs.append(Install(file, [f"{self.folder}.venv"], wanted, self.folder))

    def _add_uv(self, lock: dict[str, Any]) -> None:
        found, file, settings = self.found, self.folder + UV_LOCK, table_at(self.manifest, "tool", "uv")
        found.need(file, "uv")
        if wanted := settings.get("required-version"):
            with found.trying(self.folder + PYPROJECT, "tool.uv.required-version"):
                found.need(self.folder + PYPROJECT, "uv", _written(_range(wanted)), _range(wanted))
        command = ["uv sync --frozen", *(["--all-packages"] if table_at(lock, "manifest").get("members") else [])]
        command += [f"--extra {name}" for name in self.wanted.extras if name in self.extras]
        command += [f"--group {name}" for name in self.wanted.groups if name != "dev"]
        self._install(file, " ".join(command), r"\buv sync\b")
        # uv's cache is on another volume than .venv, so it cannot link files from there.
        found.set(file, ("box", "env", "UV_LINK_MODE"), "copy")
        python = found.version_of("python")
        for pin in filter(self.files.has, dict.fromkeys([PIN, self.folder + PIN])):
            if python and self.files.lines(pin) != [python.version]:
                # Otherwise uv would pass over the Python on PATH, and download the very release that the file names.
                found.set(pin, ("box", "env", "UV_PYTHON"), "python3")

    def _add_poetry(self, file: str) -> None:
        self.found.need(file, "poetry")
        self.found.set(file, ("box", "env", "POETRY_VIRTUALENVS_IN_PROJECT"), "true")
        command = [f"{NEW_VENV} && poetry install --no-interaction"]
        command += [f"--extras {name}" for name in self.wanted.extras if name in self.extras]
        command += [f"--with {name}" for name in FOR_TESTS if table_at(self.poetry, "group", name).get("optional")]
        name = str(self.poetry.get("name") or table_at(self.manifest, "project").get("name"))
        module = canonicalize_name(name).replace("-", "_")
        places = (f"{self.folder}{up}{module}{ending}" for up in ("", "src/") for ending in ("", ".py"))
        if "packages" not in self.poetry and not any(map(self.files.exists, places)):
            command.append("--no-root")  # an application, which Poetry would fail to install as a package
        self._install(file, " ".join(command), r"\bpoetry (install|sync)\b")

    def _add_pip(self) -> tuple[str, set[str]] | None:
        """Returns the main file, and the names in the requirements files."""
        files, folder = self.files, self.folder
        listed = self._requirements_files()
        names = {name for each in listed for name in _names_in(files, folder + each)}
        self._has_pins = any(re.search(r"(?m)^[\w.\[\],-]+ *==", files.code(folder + each)) for each in listed)
        setup = files.code(f"{folder}setup.py") + files.code(f"{folder}setup.cfg")
        is_package = "name" in table_at(self.manifest, "project") or re.search(r"\bsetup\(|\[metadata]", setup)
        if not (listed or is_package):
            return None
        in_setup = setup.partition("extras_require")[2]
        extras = self.wanted.extras or [name for name in FOR_TESTS if re.search(rf"\b{name}['\"]?\s*[:=]", in_setup)]
        groups = [f"--group {name}" for name in self.wanted.groups]
        own = [shlex.join(["-e", f".[{','.join(extras)}]" if extras else "."])] if is_package and self._builds() else []
        if is_package and not own:  # an application, so only its dependencies
            wanted = [table_at(self.manifest, "project").get("dependencies"), *(self.extras.get(e) for e in extras)]
            own = [shlex.quote(str(each)) for items in wanted if isinstance(items, list) for each in items]
        has_pytest = "pytest" in names | self.wanted.names or (extras and "pytest" in in_setup)
        runner = [] if has_pytest else self._test_runner()
        named = (each for each in self._packages_of_ci if PLAIN_REQUIREMENT.fullmatch(each) and not files.exists(each))
        runner = list(dict.fromkeys([*runner, *(shlex.quote(each) for each in named if not ONLY_FOR_CI.match(each))]))
        runner += [] if self._has_pins else self._limits_of_tox(f"{self.wanted.names} {setup}")
        # Apart, because a file with hashes allows nothing beside it.
        steps = [" ".join(f"-r {shlex.quote(each)}" for each in listed), " ".join([*own, *groups, *runner])]
        commands = [NEW_VENV + (" --upgrade-deps" if groups else "")]
        commands += [f".venv/bin/pip install {step}" for step in steps if step]
        file = folder + (listed[0] if listed else PYPROJECT if self.manifest else "setup.py")
        names |= {*re.findall(r"""(?m)(?:^\s+|['"])([\w-]+)(?=[][<>=~!;'" ]|$)""", setup)} & {*needs.BUILT_NAMES}
        names |= packages_in([*self._packages_of_ci, *shlex.split(" ".join(runner))])
        self._install(file, " && ".join(commands), r"\bpip3? install\b")
        if self._has_pins or re.search(r"\bExtension\(|cffi_modules", setup):
            needs.add_packages(self.found, file, needs.COMPILER)
        return file, names

    def _builds(self) -> bool:
        """Whether pip can install the project itself. `uv init` and tutorials write a pyproject.toml that it cannot."""
        has_setup = any(self.files.has(self.folder + name) for name in ("setup.py", "setup.cfg"))
        return has_setup or "build-system" in self.manifest or "setuptools" in table_at(self.manifest, "tool")

    def _requirements_files(self) -> list[str]:
        inside = (
            f"{up}{name}"
            for up in ("", "requirements/", "tests/", "test/")
            for name in self.files.names(self.folder + up)
        )
        chosen, others = list[str](), list[str]()
        for name in filter(REQUIREMENTS.fullmatch, inside):
            (chosen if OTHER_WORDS.issuperset(re.split(r"[-_./]", name)) else others).append(name)
        of_ci = (posixpath.normpath(word) for word in self._files_of_ci if "lint" not in word)
        chosen = list(dict.fromkeys([*chosen, *filter(self.files.has, of_ci)]))
        included = "".join(chosen) + "".join(self.files.code(self.folder + name) for name in chosen)
        for name in (name for name in others if name.rpartition("/")[2] not in included):
            self.found.skip(self.folder + name, "", "If the tests need it, add it to pip's command in box.on_create.")
        return sorted(chosen, key=len)

    def _test_runner(self) -> list[str]:
        """For a project that leaves its test dependencies to tox, nox or hatch, or does not name them at all."""
        for name in ("tox.ini", "setup.cfg"):
            if listed := self._of_tox(self.folder + name):
                return listed
        texts = {name: self.files.code(self.folder + name) for name in ("tox.ini", "noxfile.py", "hatch.toml")}
        texts[PYPROJECT] = str([table_at(self.manifest, "tool", name) for name in ("tox", "hatch")])
        for name in (name for name, text in texts.items() if "pytest" in text or "hatch-test" in text):
            advice = "pibox installs only pytest from it. If the tests need more, add that to pip in box.on_create."
            self.found.skip(self.folder + name, "the test environment", advice)
            return ["pytest"]
        signs = ("pytest.ini", "conftest.py", "tests/conftest.py")
        is_set_up = "pytest" in table_at(self.manifest, "tool") or "pytest" in self.files.code(
            f"{self.folder}setup.cfg"
        )
        return ["pytest"] if is_set_up or any(self.files.has(self.folder + name) for name in signs) else []

    def _deps_of_tox(self, file: str) -> list[str]:
        config = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#",))
        with suppress(configparser.Error):  # then the file gets the general line
            config.read_string(self.files.code(file))
        return config.get("testenv", "deps", fallback="").split("\n")

    def _limits_of_tox(self, dependencies: str) -> list[str]:
        """Keeps each of the project's dependencies below the versions that CI has never tested it with."""
        limits: dict[str, list[str]] = defaultdict(list)
        for line in self._deps_of_tox(f"{self.folder}tox.ini") if "tox" in self.files.workflow_text else ():
            found = FOR_SOME_ENVIRONMENTS.fullmatch(line)
            if found and not re.search("min|low|old", found[1]) and found[2].lower() in dependencies.lower():
                limits[found[2]].append("".join(re.findall(r"< *(\d+(?:\.\d+)*)", found[3])[:1]))
        return [f"'{name}<{max(each, key=Version)}'" for name, each in limits.items() if all(each)]

    def _of_tox(self, file: str) -> list[str]:
        """Returns the requirements that all of tox's environments have, unless pytest is only in some of those."""
        lines = self._deps_of_tox(file)
        plain = [line for line in lines if re.fullmatch(r"\w[\w.\[\],-]* *([<>=!~][^:{]*)?", line)]
        if not plain or ("pytest" in self.files.code(file) and not any(line.startswith("pytest") for line in plain)):
            return []
        if others := [line for line in lines if line and line not in plain]:
            advice = "Only some of tox's environments have these. Add those that you need to pip in box.on_create."
            self.found.skip(file, ", ".join(others), advice)
        return [shlex.quote(line) for line in plain if not ONLY_FOR_CI.match(line)]

    def _add_builders(self, file: str, packages: list[dict[str, Any]]) -> None:
        """A member of the project may be written in Rust, and a package that has no wheel may be written in C."""
        members = (table_at(each, "source").get(kind) for each in packages for kind in ("editable", "directory"))
        for member in dict.fromkeys([".", *(each for each in members if isinstance(each, str) and each.isprintable())]):
            place = self.folder if member == "." else f"{self.folder}{member}/"
            build = table_at(
                self.files.toml(place + PYPROJECT) if self.files.has(place + PYPROJECT) else {}, "build-system"
            )
            if re.search("maturin|setuptools.rust", str(build)):
                self.found.need(place + PYPROJECT, "rust")
                needs.add_packages(self.found, place + PYPROJECT, needs.COMPILER)
                self.found.installs.append(Install(place + PYPROJECT, [], optional=[f"{place}target"]))
        if any((each.get("sdist") or each.get("files")) and not _wheels(each) for each in packages):
            needs.add_packages(self.found, file, needs.COMPILER)


def _names_in(files: ProjectFiles, file: str) -> set[str]:
    names, is_continued = set[str](), False
    for number, line in enumerate((files.text(file) or "").split("\n"), 1):
        words = re.split(r"(?:^|\s)(?:#|--?[a-z])", line)[0].strip()
        is_named = words and not is_continued and not re.search(r"^[./~]|://|\$\{|\.(whl|gz|zip)\b|^[\w.-]+/", words)
        is_continued = line.rstrip().endswith("\\")
        try:
            names |= {canonicalize_name(Requirement(words.rstrip("\\ ")).name)} if is_named else set()
        except InvalidRequirement:
            if not is_continued:
                raise files.refusal(file, number, "not a requirement that pip can read") from None
    return names


def _without_carets(given: object) -> object:
    """Poetry has ^3.9 for >=3.9,<4 and ~3.9 for 3.9.*, and allows a space for a comma."""
    if not isinstance(given, str):
        return given
    text = re.sub(r"\^\s*(\d)([\d.]*)", lambda found: f">={found[1]}{found[2]},<{int(found[1]) + 1}", given)
    text = re.sub(r"~\s*(\d\.\d+)[\d.]*|^(\d\.\d+)$", r"==\1\2.*", text)
    return re.sub(r"(?<=[\d*])\s+(?=[<>!=])", ",", text) if text.strip() != "*" else ""


def _range(given: object) -> SpecifierSet:
    text = expect(str, given).strip()
    if len(text) > RANGE_LIMIT:
        raise Unusable(f"It is over the limit of {RANGE_LIMIT} characters.")
    try:
        return SpecifierSet(f"=={text}" if text[:1].isdigit() else text)
    except InvalidSpecifier:
        raise Unusable('It is not a range of versions, such as ">=3.11".') from None


def _written(versions: SpecifierSet) -> str:
    """Returns the range as a value for [tools], with the lower bound first."""
    bounds = sorted(versions, key=lambda bound: (not bound.operator.startswith(">"), str(bound)))
    return ",".join(str(bound).replace("===", "==") for bound in bounds) or "*"


def _wheels(package: dict[str, Any]) -> str:
    """Returns the names of its wheels, from uv's lock or from Poetry's."""
    files = (*_tables_in(package.get("wheels")), *_tables_in(package.get("files")))
    names = (str(each.get("url") or each.get("path") or each.get("file")) for each in files)
    return " ".join(name for name in names if name.endswith(".whl"))


def _with_wheels(required: SpecifierSet, packages: list[dict[str, Any]]) -> SpecifierSet:
    """Leaves out the Pythons that are too new for a locked package. It would have to be compiled for those."""
    newest: dict[str, int] = defaultdict(int)
    portable = set()
    for package in packages:
        name, wheels = str(package.get("name")), _wheels(package)
        if re.search(r"-(none-any|(abi3|none)-manylinux)", wheels):
            portable.add(name)
        newest[name] = max([newest[name], *map(int, re.findall(r"-cp3(\d\d?)-cp3\d+m?-manylinux", wheels))])
    compiled = newest.keys() - portable - _only_for_old_pythons(packages)
    minor = min(filter(None, map(newest.get, compiled)), default=None)
    return _up_to(required, minor) if minor else required


def _up_to(versions: SpecifierSet, minor: int) -> SpecifierSet:
    if versions.contains(f"3.{minor}.999") and versions.contains(f"3.{minor + 1}.999"):
        return SpecifierSet(",".join(str(each) for each in versions if each.operator[0] != "<")) & f"<3.{minor + 1}"
    return versions


def _only_for_old_pythons(packages: list[dict[str, Any]]) -> set[str]:
    uses: dict[str, list[str]] = defaultdict(list)
    for package in packages:
        for each in _tables_in(package.get("dependencies")):
            uses[str(each.get("name"))].append(str(each.get("marker")))
        if "markers" in package:  # Poetry's
            uses[str(package.get("name"))].append(str(package["markers"]))
    return {name for name, markers in uses.items() if all(re.search(OLD_PYTHONS, marker) for marker in markers)}


def _tables_in(array: object) -> list[dict[str, Any]]:
    return [each for each in array if isinstance(each, dict)] if isinstance(array, list) else []
