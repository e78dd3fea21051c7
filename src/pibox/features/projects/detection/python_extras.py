"""Chooses the extras and the dependency groups that a Python project's tests need."""

import re
from typing import Any, NamedTuple

from packaging.utils import canonicalize_name

from pibox.features.projects.detection.files import ProjectFiles
from pibox.features.projects.detection.findings import table_at
from pibox.features.projects.detection.workflows import lines_of_main_job

FOR_TESTS = ("dev", "test", "tests", "testing")
NOT_FOR_TESTS = re.compile(
    r"docs?|documentation|lint(ing)?|typ(es|ing|e-?check\w*)|mypy|release|build|bench\w*|format|cov\w*"
)
SCRIPTS = ("Makefile", "[Jj]ustfile", "noxfile.py", "Taskfile.y*ml")
PLAIN_NAME = re.compile(r"\w[\w.-]*")
ALL_EXTRAS = re.compile(r"(uv (sync|run)|poetry (install|sync))\b.*--all-extras|all_extras *= *True")
NAMED_EXTRAS = re.compile(r"""(?:\s-E|--extras?)[ =]("[\w -]+"|[\w-]+)|install\b.*?\.\[([\w, -]+)]""")
# What a package is imported as, where a "py" or "python" in its name is not the only difference.
MODULES = {"pymongo": "bson", "pillow": "pil", "scikit-learn": "sklearn", "beautifulsoup4": "bs4", "attrs": "attr"}


class Selection(NamedTuple):
    extras: list[str]
    groups: list[str]
    left_out: list[str]  # the extras and groups that the tests may need too
    names: set[str]  # of the packages for running, building and testing


def select(files: ProjectFiles, folder: str, manifest: dict[str, Any]) -> Selection:
    """Takes those that are named for tests, that the project's own scripts install, or that a test imports from."""
    poetry = table_at(manifest, "tool", "poetry")
    extras = _by_name(table_at(manifest, "project", "optional-dependencies") | table_at(poetry, "extras"))
    groups = _by_name(table_at(manifest, "dependency-groups"))
    has_conflicts = "conflicts" in table_at(manifest, "tool", "uv")
    wanted = {"extra": _named_extras(files, folder, extras), "group": {*FOR_TESTS} & groups.keys()}
    if any("--all-groups" in line for line in lines_of_main_job(files)) and not has_conflicts:
        wanted["group"] = {*groups}
    items = (table_at(manifest, "dependency-groups")[name] for name in wanted["group"])
    included = [table_at(each).get("include-group") for listed in items if isinstance(listed, list) for each in listed]
    by_default = str([table_at(manifest, "tool", "uv").get("default-groups"), included])
    offered = {("extra", name): each for name, each in extras.items()}
    offered |= {("group", name): each for name, each in groups.items()}

    names = packages_in(table_at(manifest, "project").get("dependencies"))
    names |= {name for name, each in table_at(poetry, "dependencies").items() if not table_at(each).get("optional")}
    names = names.union(*(each for (kind, name), each in offered.items() if name in wanted[kind]))
    if not has_conflicts:  # or one more might not go with the others
        imported = _imported_by_tests(files, folder) - _modules_of({str(table_at(manifest, "project").get("name"))})
        for (kind, name), packages in sorted(offered.items(), key=lambda each: len(each[1])):
            if imported & _modules_of(packages) - _modules_of(names):
                wanted[kind].add(name)
                names |= packages

    own = canonicalize_name(str(table_at(manifest, "project").get("name")))
    offered = {key: each for key, each in offered.items() if key[0] == "extra" or f"'{key[1]}'" not in by_default}
    lacking = [name for (_, name), packages in offered.items() if packages - names - {own}]
    left_out = [name for name in lacking if not NOT_FOR_TESTS.fullmatch(name)]
    names |= packages_in(table_at(manifest, "build-system").get("requires"))
    return Selection(sorted(wanted["extra"]), sorted(wanted["group"]), list(dict.fromkeys(left_out)), names)


def _by_name(table: dict[str, Any]) -> dict[str, set[str]]:
    return {name: packages_in(listed) for name, listed in table.items() if PLAIN_NAME.fullmatch(name)}


def packages_in(requirements: object) -> set[str]:
    given = [each for each in requirements if isinstance(each, str)] if isinstance(requirements, list) else []
    return {canonicalize_name(re.split(r"[^\w.-]", each.strip())[0]) for each in given}


def _named_extras(files: ProjectFiles, folder: str, extras: dict[str, set[str]]) -> set[str]:
    """Those of tox may be declared in setup.py, which pibox does not run."""
    text = "\n".join([files.workflow_text, *(files.code(folder + name) for name in files.having(folder, SCRIPTS))])
    if ALL_EXTRAS.search(text):
        return {*extras}
    tox = files.code(f"{folder}tox.ini").partition("[testenv]")[2].partition("\n[")[0]
    of_tox = re.findall(r"\w[\w-]*", "".join(re.findall(r"(?m)^extras *=([\w ,-]*(?:\n[ \t]+[\w-]+$)*)", tox)))
    named = {*FOR_TESTS, *re.findall(r"[\w-]+", str(NAMED_EXTRAS.findall(text)))}
    return {*of_tox, *(name for name in extras if name in named and not NOT_FOR_TESTS.fullmatch(name))}


def _imported_by_tests(files: ProjectFiles, folder: str) -> set[str]:
    """An indented import may be guarded, so that the test is skipped without it."""
    code = "\n".join(text for name, text in files.tests.items() if name.startswith(folder) and name.endswith(".py"))
    return {name.lower() for name in re.findall(r"(?m)^(?:import|from) +(\w+)", code)}


def _modules_of(packages: set[str]) -> set[str]:
    short = {re.sub(r"^py(thon-)?|-(py|python|binary)$", "", name) for name in packages}
    names = packages | short | {MODULES[name] for name in packages if name in MODULES}
    return {name.lower().replace("-", "_") for name in names}
