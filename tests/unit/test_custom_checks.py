"""The limits on the user's own [[checks]]. Here the target is this machine."""

import os
import sys
from types import SimpleNamespace

import pytest

from checks import check_config
from checks.backend import connect
from checks.settings import Settings
from checks.verdicts import Verdict
from pibox.core.errors import BadInput
from tests.support.project import write_files


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Runs a check, and returns its status and its message."""
    write_files(tmp_path, {"settings.json": {"theme": "dark"}})
    monkeypatch.setenv("PI_CODING_AGENT_DIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(check_config, "expected", lambda: SimpleNamespace(python=sys.executable))
    with connect([]) as host:

        def check(jq=None, run=None):
            try:
                check_config.check_custom({"jq": jq, "run": run, "tool": None}, host, Settings(host), None, print)
            except Verdict as verdict:
                return verdict.status, str(verdict)
            return "pass", ""

        yield check


@pytest.mark.parametrize(
    ("program", "words"),
    [
        ("until(false; .)", "limit of 10 s of CPU time"),
        ("[range(1000) | tostring * 1000000] | length > 0", "limit of 512 MiB of memory"),
        ("[range(100000)]", "gave [0, 1, 2"),
        ('error("x" * 1000000)', "xxx"),
        ("1", "gave 1."),
    ],
)
def test_a_jq_program_fails_alone_with_a_short_message(check, program, words):
    status, message = check(jq=program)
    assert status == "fail" and words in message and len(message) < 1000
    assert check(jq='.theme == "dark"') == ("pass", "")


def test_jq_is_not_given_settings_with_too_many_values(check, tmp_path):
    write_files(tmp_path, {"settings.json": {"a": [{}] * 500_000}})
    with connect([]) as host:
        assert "limit of 500,000 values" in Settings(host).fault
    assert check(jq="true")[0] == "unknown"


def test_a_jq_constant_that_is_too_large_is_refused_when_the_config_loads(load):
    with pytest.raises(BadInput, match=r"pibox.toml:3: checks\[0\].jq cannot be compiled.* 512 MiB"):
        load("[[checks]]\nname = 'a'\njq = '\"x\" * 1500000000'")
    with pytest.raises(BadInput, match="is not a jq program"):
        load("[[checks]]\nname = 'a'\njq = '2 *'")
    assert load("[[checks]]\nname = 'a'\njq = '2 * 2 == 4'").config.checks[0].jq == "2 * 2 == 4"


def test_a_jq_module_is_never_read(load, project):
    os.mkfifo(project.root / "pipe.jq")
    with pytest.raises(BadInput, match="is not a jq program: syntax error"):
        load(f"""[[checks]]\nname = 'a'\njq = 'include "pipe" {{search: "{project.root}"}}; .'""")


def test_a_command_may_print_a_lot(check):
    assert check(run="head -c 100000000 /dev/zero") == ("pass", "")
    status, message = check(run="seq 5000000; echo because >&2; exit 3")
    assert status == "fail" and "status 3" in message and message.endswith("5000000\nbecause")


def test_a_command_that_prints_without_end_fails(check):
    status, message = check(run="yes")
    assert status == "fail" and "limit of 1024 MiB" in message


def test_a_command_that_does_not_end_fails(check, monkeypatch):
    monkeypatch.setattr(check_config, "TIME_LIMIT", 1)
    assert "did not finish in 1 s" in check(run="exec sleep 60 >&- 2>&-")[1]


def test_a_server_that_one_check_starts_can_print_and_serve_the_next(check):
    assert check(run="mkfifo in out; { read <in; seq 100000 && echo served >out; } &") == ("pass", "")
    assert check(run="echo >in; grep served out") == ("pass", "")
