"""The parts of an ssh config that differ for each connection, judged by the real `ssh -G`."""

from pathlib import Path

import pytest

from tests.support.project import run, write_files
from tests.support.sshd import USER, resolve
from tests.unit.test_sidecar import Side


@pytest.fixture
def side(tmp_path):
    return Side(tmp_path)


# The expected ports are those of OpenSSH 10.5. An ssh before 9.9 expands no token in an Include.
TOKENS = {
    "the alias": (
        {"config": "Include h/%n.conf", "h/a.conf": "Port 1", "h/b.conf": "Host *\nPort 2"},
        {"a": 1, "b": 2, "c": 22},
    ),
    "the lines after it": ({"config": "Include h/%n\nPort 9", "h/a": "Host other\nPort 1"}, {"a": 9, "b": 9}),
    "under a condition": (
        {"config": "Host a c\nInclude h/%n\nPort 9", "h/a": "Port 1", "h/b": "Port 2"},
        {"a": 1, "b": 22, "c": 9},
    ),
    "a folder": (
        {"config": "Include h/%h/*", "h/a/1": "HostName x", "h/a/2": "Port 1", "h/b/1": "Port 2"},
        {"a": 1, "b": 2},
    ),
    "the host name so far": (
        {"config": "Host a\nHostName b\nHost *\nInclude h/%h", "h/a": "Port 1", "h/b": "Port 2"},
        {"a": 2, "b": 2},
    ),
    "a file that sets the host name": (
        {"config": "Include h/%h", "h/a": "HostName b", "h/b": "HostName a\nPort 2"},
        {"a": 22, "b": 2},
    ),
    "a file that sets the user": (
        {"config": "Include h/%r", f"h/{USER}": "User zoe", "h/zoe": "Port 2"},
        {"a": 22, "zoe@a": 2},
    ),
    "two tokens": ({"config": "Include h/%n-%r", "h/a-b-c": "Port 1"}, {"c@a-b": 1, "b-c@a": 1, "c@a": 22}),
    "one token twice": ({"config": "Include %n/%n.c", "a/a.c": "Port 1", "b/a.c": "Port 2"}, {"a": 1, "b": 22}),
    "a name like a pattern": ({"config": "Include h/%n", "h/*": "Port 1", "h/a,b": "Port 2"}, {"a": 22}),
    "a percent sign": ({"config": "Include h/%%n*", "h/%n": "Port 1", "h/%a": "Port 2"}, {"a": 1}),
    "the home and the local user": (
        {"config": "Include %d/.ssh/%u ${HOME}/.ssh/h/%n", USER: "Host b\nPort 2", "h/a": "Port 1"},
        {"a": 1, "b": 2},
    ),
}


@pytest.mark.parametrize(("files", "ports"), TOKENS.values(), ids=TOKENS)
def test_an_include_with_tokens_gives_each_connection_its_own_file(side, files, ports):
    assert side.make(files) == []
    assert {alias: int(side[alias]["port"]) for alias in ports} == ports


@pytest.mark.parametrize("token", ["%p", "%L", "${PLACE}"])
def test_an_include_with_another_token_is_dropped_with_a_note(side, token):
    (note,) = side.make({"config": f"Include h/{token} more", "h/22": "Port 1", "more": "User bob"})
    assert "config:1: dropped the Include" in note and note.endswith(f"but not {token}.")
    assert (side["a"]["port"], side["a"]["user"]) == ("22", "bob")


def test_a_final_pass_that_would_reach_other_hosts_is_reported(side):
    (note,) = side.make({"config": "Include h/%n", "h/a": "Match final\nPort 1"})
    assert "a second time for every host" in note and side["a"]["port"] == "1"


def test_tokens_that_split_a_name_in_too_many_ways_are_dropped_with_a_note(side):
    (note,) = side.make({"config": "Include h/*%n*%h*%r*", "h/" + "x" * 200: "Port 1"})
    assert "more than 1,000 ways" in note


@pytest.mark.parametrize(("levels", "port"), [(14, "1"), (15, "22")])
def test_includes_under_conditions_stay_within_the_depth_that_ssh_allows(side, tmp_path, levels, port):
    files = {str(n) if n else "config": f"Host a\nInclude {n + 1}" for n in range(levels)}
    notes = side.make(files | {str(levels): "Port 1"})
    write_files(tmp_path, {"as-in-etc": f'Include "{side.layout.sidecar}"'})
    assert resolve(tmp_path / "as-in-etc", "a")["port"] == port
    assert any("limit of 14 levels" in note for note in notes) == (port == "22")


def keys_of(config, alias):
    """Returns which of the named key and a default key ssh would offer."""
    lines = run("ssh", "-G", "-T", "-F", config, alias).stdout.splitlines()
    names = {Path(line.partition(" ")[2]).name for line in lines if line.startswith("identityfile ")}
    return names & {"work", "id_rsa"}


@pytest.mark.parametrize(
    "config",
    [
        "Host a\n KEY",
        "Host * !b\n KEY",
        "Match host a\n HostName 192.0.2.1\n KEY",
        "Host a\n HostName b\nMatch host a\n KEY",
        "Match host a user bob\n KEY",
        "Match user bob\n KEY\nHost a\n User bob",
        "Host a\n User bob\nMatch user bob\n KEY",
        'Match exec "test %n = a"\n KEY',
        "Host a\n HostName b\nMatch final host b\n KEY",
        "Host a\n HostName 192.0.2.1\n KEY\nMatch final\n Port 1",
        "Host a\n Include DIR/empty DIR/named",
    ],
)
def test_the_default_keys_are_offered_only_where_the_config_names_no_key(side, config):
    key = "IdentityFile ~/.ssh/work\n IdentitiesOnly yes"
    config = config.replace("KEY", key).replace("DIR", str(side.dir))
    assert side.make({"config": config, "empty": "", "named": key, "work": "", "id_rsa": ""}) == []
    for alias in ("a", "b", "bob@a", "bob@b"):
        assert keys_of(side.layout.sidecar, alias) == keys_of(side.dir / "config", alias)
        offered = side[alias]["identityfile"]
        assert offered.startswith(f"{side.layout.runtime}/host{side.dir}/"), "the keys are the host's"


def test_a_key_that_the_boxs_own_config_includes_turns_the_default_keys_off(side):
    home = Path(side.layout.home)
    write_files(home, {".ssh/config": f'Include "{home}/more"', "more": "Host a\n IdentityFile work"})
    assert side.make({"id_rsa": ""}) == []
    assert (keys_of(side.layout.sidecar, "a"), keys_of(side.layout.sidecar, "b")) == ({"work"}, {"id_rsa"})
    write_files(home, {"more": f'Include "{side.layout.sidecar}"'})
    assert "Too many recursive" in run("ssh", "-G", "-F", side.layout.sidecar, "a", status=255).stderr


def test_the_way_back_gets_no_default_key(side):
    files = {"config": "Match host a\n IdentityFile ~/.ssh/work", "work": "", "id_rsa": ""}
    side.make(files, host_address="192.0.2.1", host_user="me")
    assert side["host"]["identityfile"] == side.layout.jump_key


@pytest.mark.parametrize(
    ("line", "program"),
    [
        ("Match exec no-such-tool", "no-such-tool"),
        ('Match host a !exec="no-such-tool %h"', "no-such-tool"),
        ('Match exec "true && A=1 no-such-tool | grep -q x"', "no-such-tool"),
        ('Match exec "test $(no-such-tool) = x"', "no-such-tool"),
        ('Match exec "~/bin/at-work"', "~/bin/at-work"),
        ("ProxyCommand true; exec no-such-tool %h", "no-such-tool"),
    ],
)
def test_a_program_that_the_box_lacks_is_reported(side, line, program):
    (note,) = side.make({"config": line})
    assert note.endswith(f"config:1: `{line}` runs a program that the box does not have: {program}.")


@pytest.mark.parametrize(
    "command",
    [
        "! command -v x >/dev/null 2>&1",
        "[ %h = a ] || exit 1",
        "echo %h | grep -qE '^(a|b)$'",
        "if true; then :; fi",
        "case %h in a|b) exit 0;; esac",
        "~/bin/at-work",
    ],
)
def test_a_command_that_the_box_can_run_is_not_reported(side, command):
    write_files(Path(side.layout.home), {"bin/at-work": ""})
    Path(side.layout.home, "bin/at-work").chmod(0o755)
    assert side.make({"config": f'Match exec "{command}"'}) == []


@pytest.mark.parametrize("start", ["", "exec "])
def test_the_other_machines_ssh_becomes_the_boxs_own(side, start):
    side.make({"config": f"Host a\nProxyCommand {start}/opt/homebrew/bin/ssh -W %h:%p jump"})
    (config,) = Path(side.layout.runtime).glob("config-*")
    assert f"ProxyCommand {start}ssh -W %h:%p jump" in config.read_text()
