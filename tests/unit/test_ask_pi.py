"""The limits on pi's start. A Python script stands in for pi."""

import io
import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from checks import ask_pi
from checks.ask_pi import Activity
from checks.probe_result import ProbeResult, read_answer
from checks.verdicts import Verdict
from tests.support.servers import eventually

PI = f"""#!{sys.executable}
import json, os, subprocess, threading, time
journal = os.environ["PIBOX_PROBE_JOURNAL"]
def note(**event):
    with open(journal, "a") as file:
        print(json.dumps(dict(event, nonce=os.environ["PIBOX_PROBE_NONCE"])), file=file)
note(read="mine.ts")
"""
SPIN = "while True: pass"


@pytest.fixture
def ask(tmp_path, monkeypatch, capsys):
    def ask(script):
        (tmp_path / "pi").write_text(PI + script)
        (tmp_path / "pi").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
        ask_pi.main("", "1")
        return ProbeResult(capsys.readouterr().out, None, SimpleNamespace(native=None, probe_timeout=1, owner=str))

    return ask


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (SPIN, "hung"),
        ("time.sleep(600)", "hung"),
        ("while True: subprocess.run('true')", "hung"),
        ("while True: print('x' * 2**20)", "printed more than the limit of 256 MiB"),
        ("os.truncate(journal, 5 * 2**30); time.sleep(600)", "grew past the limit of 16 MiB"),
    ],
)
def test_the_extension_that_passes_a_limit_is_named(ask, script, words):
    assert words in ask(script).faults()["mine.ts"]


def test_only_the_end_of_the_output_is_kept(ask):
    result = ask("print('x' * 2**24, 'end'); note(report={})")
    assert result.report == {} and result.output.endswith("x end") and len(result.output) <= 4000


def test_a_start_that_is_slow_but_not_hung_blames_no_extension(ask, monkeypatch):
    monkeypatch.setattr(ask_pi, "TIME_LIMIT", 1)
    with pytest.raises(Verdict, match="had not started after the limit of 1 s") as raised:
        ask("while True: note(read='mine.ts'); time.sleep(0.1)")
    assert raised.value.status == "unknown"


@pytest.mark.parametrize(
    ("gap", "cpu_time", "is_busy", "counted"),
    [(0.25, 0.01, True, 0.1), (0.25, 0, False, 2.5), (0.25, 2, True, 2.5), (3600, 0, False, 5)],
    ids=["starved", "asleep", "on many cores", "paused"],
)
def test_what_ten_samples_count_for(monkeypatch, gap, cpu_time, is_busy, counted):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(ask_pi, "time", clock)
    stall = ask_pi.Stall(session=0)
    for sample in range(11):
        clock.monotonic = lambda sample=sample: 1 + sample * gap
        monkeypatch.setattr(ask_pi, "activity_of", lambda _, sample=sample: Activity(sample * cpu_time, is_busy))
        stall.update()
    assert stall.seconds == pytest.approx(counted)


@pytest.mark.parametrize("processes", [ask_pi.processes_from_proc, ask_pi.processes_from_ps])
def test_a_session_is_seen_to_work_and_to_sleep(processes):
    script = "import time\nwhile time.process_time() < 1.1: pass\ntime.sleep(600)"
    with subprocess.Popen([sys.executable, "-c", script], start_new_session=True) as child:
        try:
            eventually(lambda: [each.is_busy for each in processes(child.pid)] == [True])
            eventually(lambda: [(int(used), is_busy) for used, is_busy in processes(child.pid)] == [(1, False)])
            assert len(list(processes(child.pid))) == 1
        finally:
            child.kill()


def test_an_answer_that_is_too_long_is_unknown():
    assert json.loads(read_answer(io.BytesIO(b"{}"))) == {}
    with open("/dev/zero", "rb") as endless, pytest.raises(Verdict, match="limit of 32 MiB") as raised:
        read_answer(endless)
    assert raised.value.status == "unknown"
