"""The checks on pi, against what the probe recorded from a real pi 1.10.0 with the tests' kit of packages.

Each recording but `healthy` has another fault in the package `hooks`. The engine tests cause the same faults live.
"""

import json
import re
from types import SimpleNamespace

import pytest

from checks import check_pi, remedies
from checks.expected import expected
from checks.links import Links
from checks.probe_result import ProbeResult
from checks.verdicts import Verdict
from pibox.core.errors import StepFailed
from pibox.system.exec import Exec
from pibox.system.machine import Machine
from pibox.verify.probe import Subject
from pibox.verify.runner import HostFacts, VerifyReport, expectations
from tests.support.packages import KIT, KIT_FILES, declare
from tests.support.project import FIXTURES, run, write_files

NOTHING_THERE = SimpleNamespace(
    run=lambda *_: SimpleNamespace(rc=1, stdout=""), file=lambda _: SimpleNamespace(exists=False)
)


def verdict(check, *arguments):
    said = []
    try:
        check(*arguments, said.append)
    except Verdict as ending:
        return ending.status, str(ending)
    return "pass", said[0]


@pytest.fixture
def judge(load, tmp_path, monkeypatch):
    """Returns the status and the message of each check, by its name or its package."""

    def judge(recording, config=KIT):
        told = expectations(
            Subject(Exec(Machine()), 1000, 1000), load(config, KIT_FILES), None, HostFacts(), custom=False
        )
        (tmp_path / "expected.json").write_text(json.dumps({**told, "results_file": ""}))
        monkeypatch.setenv("PIBOX_EXPECTED", str(tmp_path / "expected.json"))
        expected.cache_clear()
        output = "a warning of the engine\n" + (FIXTURES / "probe" / f"{recording}.json").read_text()
        result, settings = ProbeResult(output, NOTHING_THERE, expected()), SimpleNamespace(fault=None)
        found = {name: verdict(getattr(check_pi, f"check_{name}"), result) for name in ("starts", "no_conflict")}
        for package in expected().packages:
            found[package.name] = verdict(check_pi.check_loaded, package, NOTHING_THERE, result, settings, list)
        return found

    yield judge
    expected.cache_clear()


def having(status, found):
    return {name for name, (each, _) in found.items() if each == status}


def test_a_healthy_pi_passes_with_its_evidence(judge):
    found = judge("healthy")
    assert having("pass", found) == set(found)
    assert (found["pi-fork"][1], found["hooks"][1]) == (
        "It provides tools fork",
        "It provides extensions extensions/gate.ts",
    )


@pytest.mark.parametrize(
    ("expectation", "missing"),
    [
        ('tools = ["fork"]', "tool fork"),  # which another package has
        ('tools = ["read"]', "tool read"),  # which pi itself has
        ('commands = ["/clear"]', "command /clear"),
        ('skills = ["take-notes"]', "skill take-notes"),
        ('flags = ["--loud"]', "flag --loud"),
        ('extensions = ["ate.ts"]', "extension ate.ts"),
    ],
)
def test_an_expected_name_must_come_from_that_package(judge, expectation, missing):
    found = judge("healthy", KIT.replace(declare("hooks"), declare("hooks", f"expect.{expectation}")))
    assert having("fail", found) == {"hooks"} and f"did not load the {missing} from" in found["hooks"][1]


def test_a_package_that_pi_never_mentions_fails(judge):
    """Its name is the start of the name of a package that has loaded."""
    found = judge("healthy", KIT + declare("pi-for", source="npm:pi-for"))
    assert having("fail", found) == {"pi-for"} and "loads nothing from /opt/pi-for" in found["pi-for"][1]


def test_a_filter_that_loads_nothing_fails(judge):
    found = judge("healthy", KIT.replace(declare("hooks"), declare("hooks", 'extensions = ["extensions/gait.ts"]')))
    assert having("fail", found) == {"hooks"} and "extensions/gait.ts" in found["hooks"][1]


@pytest.mark.parametrize(("recording", "words"), [("throws", "no luck"), ("exits", "status 0"), ("hangs", "hung")])
def test_when_pi_does_not_start_the_culprit_fails_and_nothing_passes(judge, recording, words):
    found = judge(recording)
    assert having("fail", found) == {"starts", "hooks"} and words in found["hooks"][1]
    assert having("pass", found) == set()


def test_an_error_that_pi_survives_fails_only_its_package(judge):
    found = judge("throws-at-session-start")
    assert set(found) - having("pass", found) == {"hooks"} and "session_start: no luck" in found["hooks"][1]


def test_a_failure_names_an_install_script_that_was_skipped():
    package = SimpleNamespace(dev=False, skipped_scripts=["sharp"])
    assert re.search(r"sharp was not run.*scripts = true", remedies.for_fault(package, "Cannot find module 'x.node'"))


def test_a_tool_that_hides_another_names_both_packages(judge):
    status, message = judge("registers-a-tool-twice")["no_conflict"]
    assert status == "fail" and "one (hooks and loose)" in message


@pytest.mark.parametrize("output", ["", "Error: the container is not running", '{"status": 0, "output": "", "ev'])
def test_no_answer_is_unknown(output):
    with pytest.raises(Verdict) as raised:
        ProbeResult(output, NOTHING_THERE, None)
    assert raised.value.status == "unknown"


@pytest.mark.parametrize(
    ("link", "wanted"), [(["*.ts"], ["one"]), (["two.js", "declared"], ["two", "declared"]), (True, ["one", "two"])]
)
def test_which_links_a_pattern_asks_for(tmp_path, link, wanted):
    write_files(tmp_path, {"one.ts": "", "two.js": "", "declared/package.json": {"pi": {"extensions": ["main.ts"]}}})
    host = SimpleNamespace(run=lambda script: run("sh", "-c", script))
    links = Links(host, SimpleNamespace(path=str(tmp_path), link=link), SimpleNamespace(agent=str(tmp_path)))
    assert links.wanted == wanted and {*wanted} <= {*links.offered}


def test_a_build_whose_checks_could_not_be_run_is_not_used():
    unknown = {"id": "pi.starts", "subject": "pi", "status": "unknown", "message": "The probe gave no answer."}
    with pytest.raises(StepFailed, match="pi: The probe gave no answer"):
        VerifyReport([unknown], [], None, []).require("probe-failed", "It is not used.", "")
