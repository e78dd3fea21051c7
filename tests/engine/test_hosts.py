"""Native hosts, over real ssh."""

import json
import os
import shlex

import pytest

from devtools.wire import Wire
from tests.support import hosts
from tests.support.hosts import Host, with_hosts
from tests.support.packages import KIT_FILES, declare, simple, tool
from tests.support.project import package, run, write_files
from tests.support.servers import Repository, eventually, free_port
from tests.support.sshd import Sshd, make_key
from tests.support.targets import WITH_KEY, ConvergeCases, SessionCases, Target

NATIVE = "native = true"


@pytest.fixture(scope="module")
def nas(tmp_path_factory, host_image, caches):
    with hosts.nas(tmp_path_factory.mktemp("nas"), host_image) as host:
        yield host


@pytest.fixture(scope="module")
def target(projects, nas, caches, tmp_path_factory):
    """The host is behind a jump host, which is behind a wire."""
    with Sshd(tmp_path_factory.mktemp("jump")) as jump:
        wire = Wire(jump.port)
        to_jump = jump.client_config().read_text().replace(f"Port {jump.port}", f"Port {wire.port}")
        to_jump += f"  HostKeyAlias [127.0.0.1]:{jump.port}\n"
        at_a_prompt = ("RemoteCommand tmux attach", "RequestTTY force", "LocalForward 1 localhost:1")
        ssh_config = to_jump + nas.alias("nas", "ProxyJump server", *at_a_prompt)
        project = with_hosts(projects(), WITH_KEY, ssh_config, nas=f'{NATIVE}\nworkspace = "~/src it/project"')
        write_files(project.root, KIT_FILES)
        project.env |= caches
        made = Target(project, ["--host", "nas"], nas.sh, f"{nas.home}/.local/share/pibox/native/current/opt")
        made.wire, made.jump = wire, jump
        made.planned, made.home_after_plan = made.json("setup", "--dry-run"), nas.sh("find . -name '*pibox*'")
        before = nas.logins
        made.first, made.logins = made.json("setup"), nas.logins - before
        yield made
        wire.close()


def test_the_first_set_up(target, nas):
    first = target.first
    assert "fetch Node" in target.planned["steps"] and target.home_after_plan == ""
    assert (target.logins, first["host"]["python"][:4], first["host"]["user"]) == (1, "3.9.", "ann")
    assert {check["status"] for check in first["checks"]} == {"pass"} and package(first, "pi-fork")["tools"] == ["fork"]
    assert target.pibox("exec", "pwd").stdout == f"{nas.home}/src it/project\n"
    ssh = ["ssh", "-F", target.project.home / "ssh_config", "-T", "-oRemoteCommand=none", "-oClearAllForwardings=yes"]
    said = run(*ssh, "nas", f'type -q node; or "{first["native"]["launcher"]}" --version').stdout
    assert said.startswith("Welcome") and said.endswith("1.10.0\n")


class TestConverge(ConvergeCases):
    pass


class TestSession(SessionCases):
    pass


def test_a_dropped_link_leaves_the_old_install_and_nothing_is_sent_twice(target, nas, tmp_path):
    project, wire = target.project, target.wire
    config, lock = (project.root / "pibox.toml").read_text(), project.lock.read_text()
    repository = Repository(tmp_path / "big")
    repository.commit({**simple("big", tool("big"), folder=""), "ballast": os.urandom(3 * 2**20)})
    target.pibox("up")
    try:
        project.configure(config + declare("big", source=repository.url), pi="")
        wire.cut_at = wire.sent + 2**20
        assert target.json("setup", status=3)["error"]["code"] == "link-dropped"
        assert project.lock.read_text() == lock
        probe = f"{shlex.quote(target.first['native']['launcher'])} --version; ls -A /dev/shm .cache/pibox/uploads"
        assert eventually(lambda: ".part" not in (said := nas.sh(probe)) and said).startswith("1.10.0")

        before = wire.sent
        assert package(target.json("setup"), "big")["tools"] == ["big"]
        assert 3 * 2**20 < wire.sent - before < 4 * 2**20, "locking and installing share one upload"
        before = wire.sent
        target.pibox("up")
        assert wire.sent - before < 2**17
    finally:
        project.configure(config, pi="").lock.write_text(lock)


def test_a_link_that_falls_silent(target):
    with target.project.start("exec", "--host", "nas", "sh", "-c", "echo working; sleep 100") as command:
        assert command.stdout.readline() == "working\n"
        target.wire.silent = True
        try:
            assert command.wait(90) == 125 and "The connection to nas dropped" in command.stderr.read()
        finally:
            target.wire.silent = False


def test_a_master_of_the_users_own_is_ridden(target, nas, project, tmp_path_factory):
    socket = tmp_path_factory.mktemp("m") / "%h"
    with_hosts(project, "", nas.alias("nas", f"ControlPath {socket}"), nas=NATIVE)
    ssh = ["ssh", "-F", project.home / "ssh_config", "nas"]
    run(*ssh, "-fNM", capture_output=False)
    try:
        before = nas.logins
        assert project.json("status", "--host", "nas")["state"] == "installed" and nas.logins == before
    finally:
        run(*ssh, "-Oexit")


def test_a_command_logs_in_once_and_only_with_an_approval(target, nas, project):
    with_hosts(project.copy_of(target.project), WITH_KEY, nas.alias("nas"), nas=NATIVE)
    del project.env["PIBOX_TRUST"]
    project.pibox("trust")
    project.pibox("up", "--host", "nas")
    try:
        before = nas.logins
        assert project.json("status", "--host", "nas")["state"] == "installed" and nas.logins == before + 1

        # A ProxyCommand runs as soon as ssh starts, so it shows even a login that is given up at once.
        tried = project.home / "tried"
        write_files(project.home, {"ssh_config": nas.alias("nas", f"ProxyCommand touch {tried}")})
        assert project.json("status", "--host", "nas", status=3)["error"] and tried.exists()
        tried.unlink()
        next(project.home.rglob("approved.json")).unlink()
        assert project.json("status", "--host", "nas", status=2)["error"]["code"] == "not-approved"
        assert not tried.exists()
    finally:
        target.pibox("up")


def test_the_sent_code_gets_the_hosts_own_bytecode(target, nas):
    target.pibox("up")
    names = nas.sh("cat .cache/pibox/uploads/* | grep -aoE 'pibox_entry/start[.]pyc?' | sort -u").split()
    assert names == ["pibox_entry/start.py", "pibox_entry/start.pyc"]


def test_each_bad_host_is_named_and_fails_only_itself(target, nas, host_image, project, tmp_path):
    write_files(tmp_path, {"empty": "", "other": f"{nas.folder.name} {make_key(tmp_path / 'stranger')}"})
    mute = Wire(nas.port)
    mute.silent = True
    with Host(tmp_path / "bare", host_image) as bare:
        aliases = {
            "nas": nas.alias("nas"),
            "host-key-unknown": nas.alias("host-key-unknown", f"UserKnownHostsFile {tmp_path}/empty"),
            "host-key-changed": nas.alias("host-key-changed", f"UserKnownHostsFile {tmp_path}/other"),
            "login-refused": nas.alias("login-refused", f"IdentityFile {tmp_path}/stranger"),
            "host-unreachable": nas.alias("host-unreachable", port=free_port()),
            "mute": nas.alias("mute", port=mute.port),
            "no-python": bare.alias("no-python"),
            "no-engine": bare.alias("no-engine"),
        }
        tables = dict.fromkeys(aliases, NATIVE) | {"no-engine": ""}
        with_hosts(project.copy_of(target.project), WITH_KEY, "".join(aliases.values()), **tables)
        done = project.pibox("setup", "--host", "all", "--jobs", "8", "--json", status=3)
        answers = {each["name"]: each for each in json.loads(done.stdout)["hosts"]}
        assert answers.pop("nas")["ok"] and answers.pop("mute")["error"]["code"] == "host-unreachable"
        assert {name: each["error"]["code"] for name, each in answers.items()} == {name: name for name in answers}
        assert "sudo apt-get install -y python3" in answers["no-python"]["error"]["hint"]
        assert (tmp_path / "empty").read_text() == "" and "sudo" not in bare.log
        assert {line.partition(" ")[0] for line in done.stderr.splitlines()} == set(aliases), done.stderr

    table = project.pibox("exec", "--host", "nas", "--host", "login-refused", "echo", "hi", status=3).stdout
    assert "== nas\nhi\n" in table and table.splitlines()[-1].split()[:3] == ["login-refused", "NO", "ANSWER"]
    mute.close()


def test_sudo_installs_python_and_a_full_disk_is_named(project, host_image, caches, tmp_path):
    prepare = "echo 'ann ALL=NOPASSWD: ALL' >/etc/sudoers.d/ann"
    with Host(tmp_path / "small", host_image, "--tmpfs=/home/ann:size=8m", prepare=prepare) as small:
        with_hosts(project, "", small.alias("small"), small=NATIVE).env.update(caches)
        project.pibox("setup", "--host", "small", "--sudo", "--dry-run", status=3)
        small.sh("! command -v python3")
        answer = project.json("setup", "--host", "small", "--sudo", status=1)
        assert answer["host"]["python"] and answer["error"]["code"] == "disk-full"
        assert "MiB are free" in answer["error"]["message"]
        small.sh("rm -r .cache; cat /dev/zero >filler 2>&- || true")
        assert project.json("setup", "--host", "small", status=1)["error"]["code"] == "disk-full"


def test_uninstall(target, nas):
    target.pibox("up")
    assert target.json("uninstall")["removed"]
    assert nas.sh("find . -name pibox; grep -r pibox .pi || true") == ""
