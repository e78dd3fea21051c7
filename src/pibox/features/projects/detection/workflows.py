"""Answers questions about a project's GitHub workflows: which job runs the tests, and how."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise, takewhile
from typing import Any

from pibox.core.errors import BadInput
from pibox.features.projects.detection.files import ProjectFiles
from pibox.features.projects.detection.findings import Findings, table_at

RUNS_TESTS = re.compile(
    r"""(?x) \b(pytest|tox|nox|unittest|rspec|vitest|jest|mocha|nextest|llvm-cov|runtests)\b
    | \b(mvnw?|gradlew?)\b.*\b(verify|check|build|package|install(?!.*skip))\b | \brake$ | \b(make|just|task)\ test
    | \b(npm|pnpm|yarn)\ ((run\ )?unit|run\ ci)(?![\w:-])
    | (?<![\w/.-])(test|tests|spec|coverage)(?![\w/.]|\ -[a-z]\ )
    | /(run[-_]?)?(test|tests|coverage)([\w-]*\.sh)?(\s|$)"""
)
ONLY_PREPARES = re.compile(
    r"""(?x) ^(\#|git\ ) | ^(?!.*\bmvnw?\b).*\binstall\b
    | \b(add|(?<!no-)sync|echo|createdb|cp|db:\w+|build:\w+|\w+:(init|build|setup\w*)|test:(types?|lint))\b
    | \bcoverage\ (combine|report|xml|html)
    | ^(?!.*pytest)(\w+\ run\ )?(pylint|flake8|ruff|mypy|black|isort|pyright)\b"""
)
# Flags that take no value.
PIP_SWITCH = re.compile(r"-[Uqv]+|--(upgrade|quiet|user|system|pre|no-(deps|cache-dir)|force-reinstall|.*=.*)")
PLAIN_NAME = re.compile(r"(?i)(^|/)((run|unit)[-_]?)?(tests?|ci|main|build|specs?)(\.ya?ml)?$")


def rank(found: tuple[str, str, dict[str, Any]]) -> tuple[int, ...]:
    """The main suite is in a job and a workflow with plain names, runs for pull requests, and has the most services."""
    file, name, job = found
    signs = _has_tests(job), PLAIN_NAME.search(name), PLAIN_NAME.search(file), "pull_request" in job["on"]
    return *(not sign for sign in signs), -len(table_at(job, "services"))


def _has_tests(job: object) -> bool:
    return any(map(is_a_test, lines_of_job(job)))


@lru_cache(maxsize=1)  # several readers ask, and it parses every workflow
def lines_of_main_job(files: ProjectFiles) -> list[str]:
    _, _, job = min(jobs_with_tests(files, Findings()), key=rank, default=("", "", {}))
    return lines_of_job(job)


def runs_before_tests(files: ProjectFiles, pattern: str, *, with_the_tests: bool = False) -> bool:
    """Whether CI's main job does."""
    lines = takewhile(lambda line: with_the_tests or not is_a_test(line), lines_of_main_job(files))
    return any(re.search(pattern, line) for line in lines)


def tests_of_ci(files: ProjectFiles) -> str:
    return next(filter(is_a_test, lines_of_main_job(files)), "")


def installed_by_pip_in_ci(files: ProjectFiles) -> tuple[list[str], list[str]]:
    """Returns the packages and the requirements files of CI's main job, without those that depend on its matrix.

    The value of another flag, as in `--group test`, must not pass for the name of a stranger's package.
    """
    lines = takewhile(lambda line: not is_a_test(line), lines_of_main_job(files))
    commands = (re.search(r"\bpip3? install ([^;&|#]*)", line) for line in lines if "$" not in line)
    packages, listed = list[str](), list[str]()
    for command in filter(None, commands):
        words = [word.strip("'\"") for word in command[1].split()]
        has_own_index = re.search(r"index|find-links|(^| )-[if] ", command[1])
        for before, word in pairwise(["", *words]):
            if before in ("-r", "-Ur", "--requirement"):
                listed.append(word)
            elif not (has_own_index or word.startswith("-")) and (before[:1] != "-" or PIP_SWITCH.fullmatch(before)):
                packages.append(word)
    return packages, listed


def named_in_ci(files: ProjectFiles, language: str) -> str:
    """Returns the text that has its versions. A workflow names one, or a list of them."""
    versions = rf"""(?i)(?<![a-z])(?:{language})[\w-]*:(.*(?:\n\s*(?:- *)?['"]?\d.*)*)"""
    return " ".join(re.findall(versions, files.workflow_text))


def newest_in_ci(files: ProjectFiles, language: str) -> tuple[int, int]:
    """Returns the major and minor version, or zeros."""
    versions = re.findall(r"(?<![\d.])([34])\.(\d\d?)\b", named_in_ci(files, language))
    return max(((int(major), int(minor)) for major, minor in versions), default=(0, 0))


def jobs_with_tests(files: ProjectFiles, found: Findings) -> Iterator[tuple[str, str, dict[str, Any]]]:
    for file, text in files.workflows.items():
        try:
            content = files.yaml(file) if RUNS_TESTS.search(text) or "services:" in text else None
        except BadInput as error:  # the project works without its workflows
            found.skip(file, "", error.message.removeprefix(f"{files.root}/"))
            continue
        for name, job in table_at(content, "jobs").items():
            if table_at(job, "services") or _has_tests(job):
                env = table_at(content, "env") | table_at(job, "env")
                yield file, name, job | {"env": env, "on": str(table_at(content).get("on"))}


def steps_of(job: object) -> list[dict[str, Any]]:
    steps = table_at(job).get("steps")
    return [table_at(each) for each in steps] if isinstance(steps, list) else []


def lines_of(step: dict[str, Any]) -> list[str]:
    script = step["run"] if isinstance(step.get("run"), str) else ""
    return [" ".join(line.split()) for line in script.replace("\\\n", " ").splitlines() if line.strip()]


def lines_of_job(job: object) -> list[str]:
    return [line for step in steps_of(job) for line in lines_of(step)]


def is_a_test(line: str) -> bool:
    line = re.sub(r"--(group|extra)[ =]\S+", "", line)  # as in `uv run --group test coverage report`
    return bool(RUNS_TESTS.search(line)) and not ONLY_PREPARES.search(line)
