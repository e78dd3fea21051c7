"""The shell through which the checks reach a target. Here the target is this machine."""

import pytest

from checks.backend import connect
from checks.verdicts import Verdict


@pytest.fixture
def host():
    with connect([]) as connected:
        yield connected


def test_each_command_has_its_own_status_streams_and_state(host):
    done = host.run("cd /; A=1; printf out; printf err >&2; exit 7")
    assert (done.rc, done.stdout, done.stderr) == (7, "out", "err")
    assert host.run('cat; echo "[$A]"').stdout == "[]\n"
    assert host.run("if then").rc == 2 and host.run("true").rc == 0


def test_large_scripts_and_outputs_pass(host):
    done = host.run(f": {'x' * 100_000}; head -c 3000000 /dev/zero; head -c 3000000 /dev/zero >&2")
    assert (done.rc, len(done.stdout), len(done.stderr)) == (0, 3_000_000, 3_000_000)


@pytest.mark.parametrize("prefix", [["false"], ["true"], ["sh", "-c", "echo 0; echo is not running >&2"]])
def test_a_target_that_runs_nothing_gives_no_status(prefix):
    with connect(prefix) as host, pytest.raises(Verdict) as raised:
        host.run("test ! -e /anything")
    assert raised.value.status == "unknown"


@pytest.mark.parametrize("command", ["kill -9 $PPID", "exec sleep 3"])
def test_a_shell_that_dies_or_is_silent_is_replaced(host, command):
    with pytest.raises(Verdict, match="did not answer"):
        host.run(command, timeout=1)
    assert host.check_output("echo again") == "again"


@pytest.mark.parametrize("command", ["head -c 40000000 /dev/zero", "head -c 40000000 /dev/zero >&2"])
def test_too_much_output_is_refused_and_the_next_command_runs(host, command):
    with pytest.raises(Verdict, match="limit of 32 MiB") as raised:
        host.run(command)
    assert raised.value.status == "unknown" and host.check_output("echo again") == "again"
