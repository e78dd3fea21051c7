"""Fixtures, and the results that go back to pibox. Anything unforeseen is "unknown", never a pass."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import pytest
from testinfra.host import Host

from .backend import connect
from .costs import Costs
from .expected import Known, Package, expected
from .mcp_result import McpResult
from .places import Disk, Item, Places
from .probe_result import ProbeResult, read_answer
from .settings import Settings
from .turn_result import TurnResult
from .verdicts import Say, Verdict

PROBE_RESULT = pytest.StashKey[Future[ProbeResult]]()
RESULTS = pytest.StashKey[list[dict[str, str]]]()
FOUND = pytest.StashKey[list[Item]]()
SERVERS = pytest.StashKey[list[dict[str, Any]]]()
MESSAGE = pytest.StashKey[str]()


def pytest_sessionstart(session: pytest.Session) -> None:
    # pibox has started pi already, and its answer will come on stdin. The other checks run meanwhile.
    session.stash[PROBE_RESULT] = ThreadPoolExecutor(1).submit(_read_probe)
    session.stash[RESULTS] = []


def _read_probe() -> ProbeResult:
    with connect(expected().command_prefix) as host:
        return ProbeResult(read_answer(sys.stdin.buffer), host, expected())


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    registered = [package for package in expected().packages if package.register]
    subjects: dict[str, list[Any]] = {
        "package": registered,
        "listed": [package for package in registered if not package.link],
        "linked": [package for package in registered if package.link],
        "with_files": [
            package for package in expected().packages if package.programs or package.writable or not package.register
        ],
        "unscripted": [package for package in expected().packages if package.skipped_scripts],
        "remembered": [package for package in registered if _has_remembered_tools(package)],
        "in_turn": ["pi", *(package.name for package in registered)] if expected().prompts else [],
        "known": [known for known in expected().catalog if known.traps],
        "custom": expected().checks,
        "tool": expected().tools,
        "browser": expected().browsers,
        "service": expected().services,
    }
    for name in set(subjects) & set(metafunc.fixturenames):
        metafunc.parametrize(name, subjects[name])


def _has_remembered_tools(package: Package) -> bool:
    remembered = expected().provided.get(package.name)
    return bool(remembered and (remembered["tools"] or remembered["lost"]))


def pytest_collection_modifyitems(items: list[pytest.Function]) -> None:
    """check_one_pi waits for pi's answer, so the checks that can run meanwhile go before it."""
    first_layers = [f"check_{name}" for name in ("settings", "system", "tools", "services", "git", "ssh", "seal")]
    items.sort(key=lambda item: item.originalname == "check_one_pi" or item.path.stem not in first_layers)


@pytest.fixture(scope="session")
def host() -> Iterator[Host]:
    with connect(expected().command_prefix) as connected:
        yield connected


@pytest.fixture(scope="session")
def probe_result(request: pytest.FixtureRequest) -> ProbeResult:
    return request.session.stash[PROBE_RESULT].result()


@pytest.fixture(scope="session")
def turn(probe_result: ProbeResult) -> TurnResult:
    return _turn_of(probe_result)


_turn_of = cache(TurnResult)


@pytest.fixture(scope="session")
def mcp(request: pytest.FixtureRequest, probe_result: ProbeResult) -> McpResult:
    found = McpResult(probe_result)
    request.session.stash[SERVERS] = found.servers
    return found


@pytest.fixture(scope="session")
def settings(host: Host) -> Settings:
    return Settings(host)


@pytest.fixture(scope="session")
def entries(settings: Settings) -> Callable[[], list[dict[str, Any]]]:
    """Returns a function, so that a check can start even if settings.json cannot be parsed."""
    if settings.fault:
        return settings.entries
    found = settings.entries()
    return lambda: found


@pytest.fixture(scope="session")
def places(request: pytest.FixtureRequest, host: Host, settings: Settings) -> Places:
    disk = Disk(host, settings)  # while pi is still starting
    found = Places(disk, settings, request.session.stash[PROBE_RESULT].result())
    request.session.stash[FOUND] = found.items
    return found


@pytest.fixture
def say(request: pytest.FixtureRequest) -> Say:
    """Returns a function that sets the message of a passing check."""
    return lambda message: request.node.stash.__setitem__(MESSAGE, message)


def pytest_runtest_makereport(item: pytest.Function, call: pytest.CallInfo[None]) -> None:
    error = call.excinfo.value if call.excinfo else None
    if isinstance(error, pytest.skip.Exception) or (error is None and call.when != "call"):
        return  # pytest skips a check with no subject, such as a package's where there is none
    if error is None:
        status, message = "pass", item.stash.get(MESSAGE, "")
    elif isinstance(error, Verdict):
        status, message = error.status, str(error)
    else:
        status, message = "unknown", f"The check could not be run: {error!r}"
    layer = item.path.stem.removeprefix("check_")
    name = item.originalname.removeprefix("check_")
    result = {"id": f"{layer}.{name}", "subject": _subject(item) or layer, "status": status, "message": message}
    involved = getattr(call.excinfo and call.excinfo.value, "involved", ())
    item.session.stash[RESULTS].append(result | ({"involved": involved} if involved else {}))


def _subject(item: pytest.Function) -> str | None:
    for value in item.callspec.params.values() if hasattr(item, "callspec") else ():
        if isinstance(value, Package | Known):
            return value.name
        return str(value["name"] if isinstance(value, dict) else value)
    return None


def pytest_sessionfinish(session: pytest.Session) -> None:
    asked = session.stash[PROBE_RESULT]
    probe_result = None if asked.exception() else asked.result()
    results: dict[str, Any] = {
        "checks": session.stash[RESULTS],
        "packages": [probe_result.summary(package) for package in expected().packages] if probe_result else [],
        "tools": [tool["name"] for tool in probe_result.report["tools"]]
        if probe_result and probe_result.report
        else None,
        "mcp_servers": session.stash.get(SERVERS, []),
        "found": [vars(item) for item in session.stash.get(FOUND, [])],
    }
    if probe_result and expected().prompts:
        turn = _turn_of(probe_result)
        results["turn_faults"] = [fault._asdict() for fault in turn.faults]
        results["costs"] = Costs(turn).summary() if turn.of_step(1, "request") else None
    Path(expected().results_file).write_text(json.dumps(results))
