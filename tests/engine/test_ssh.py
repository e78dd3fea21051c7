"""From the agent's shell to the user's own hosts, which are real sshds on the engine's bridge."""

import os
import subprocess
from contextlib import contextmanager

import pytest

from pibox.core import errors
from pibox.image.tools import tools_image
from pibox.project.trust import as_approved
from pibox.project.workspace import Workspace
from pibox.system.engine import Engine, engine_on
from pibox.system.machine import HERE
from pibox.targets.container.ssh import Socket, relay_agent
from tests.support.model import turn
from tests.support.packages import KIT
from tests.support.project import docker, findings, run, write_files
from tests.support.servers import Repository, eventually
from tests.support.sshd import USER, Sshd, make_key, sh, with_ssh

PI = "/opt/pi/node_modules/@earendil-works/pi-coding-agent"


def private_keys_stored(project):
    search = "grep -rl 'BEGIN OPENSSH PRIVATE' /home/developer /etc /run/pibox/ssh /opt/pibox/files || true"
    return project.sh(search).split()


@pytest.mark.journey
def test_a_mac_config_serves_every_tool_over_one_login(idle, server, tmp_path):
    ssh = idle.home / ".ssh"
    server.let_in(ssh / "id_work")
    mac = [
        "Include ~/.orbstack/ssh/config",
        "Include ~/.colima/ssh_config",
        server.alias("nas", "  IdentityFile /Users/me/.ssh/id_work", "  UseKeychain yes"),
        "Host *",
        '  IdentityAgent "~/Library/Group Containers/2BUA8C4S2C.com.1password/t/agent.sock"',
        "  ControlPath ~/.ssh/sockets/%r@%h-%p",
    ]
    orbstack = "Host orb\n  ProxyCommand '/Applications/OrbStack.app/Contents/MacOS/Helper' ssh-proxy-fdpass\n"
    write_files(idle.home, {"dotfiles/ssh": "\n".join(mac), ".orbstack/ssh/config": orbstack})
    (ssh / "known_hosts").write_text(server.known_host)
    (ssh / "config").symlink_to(idle.home / "dotfiles/ssh")
    Repository(tmp_path / "repository").commit({"file": "from git\n"})

    notes = "\n".join(with_ssh(idle, 'keys = "mount"').json("up")["notes"])
    for line, words in ((2, "Include"), (7, "UseKeychain"), (10, "IdentityAgent"), (11, "ControlPath")):
        assert f"{ssh}/config:{line}: dropped `{words}" in notes
    assert ".orbstack/ssh/config:2" in notes and notes == "\n".join(idle.json("status")["notes"])

    script = f"""cd; echo sent >note
        ssh nas echo ssh; ssh -F ~/.ssh-local/config nas echo sidecar; dssh nas echo dssh
        scp note nas:{tmp_path}/scp; dscp note nas:{tmp_path}/dscp; rsync note nas:{tmp_path}/rsync
        git clone -q nas:{tmp_path}/repository; cat repository/file"""
    assert turn(idle, ("bash", {"command": script}))["results"][0].split() == ["ssh", "sidecar", "dssh", "from", "git"]
    assert {(tmp_path / name).read_text() for name in ("scp", "dscp", "rsync")} == {"sent\n"}
    assert server.logins == 1
    assert {check["status"] for check in idle.json("verify")["checks"]} == {"pass"}
    assert private_keys_stored(idle) == []
    sh(idle, "touch /run/pibox/ssh-dir/x", status=1)

    old = idle.json("status")["container"]
    idle.configure(KIT + '[ssh]\nkeys = "mount"\ncontrol_persist = "1h"\n')
    assert idle.json("up")["container"] != old, "a waiting master does not make a box busy"
    assert "controlpersist 3600" in sh(idle, "ssh -G nas").stdout


def test_pis_ssh_extension_makes_three_calls_over_one_login(idle, server, tmp_path):
    server.let_in(idle.home / ".ssh/id_ed25519")
    write_files(idle.home, {".ssh/config": server.alias("nas"), ".ssh/known_hosts": server.known_host})
    calls = [("write", {"path": "made", "content": "by pi"}), ("read", {"path": "made"}), ("bash", {"command": "pwd"})]
    options = ["-e", f"{PI}/examples/extensions/ssh.ts", "--ssh", f"nas:{tmp_path}"]
    results = turn(with_ssh(idle, 'keys = "mount"'), *calls, options=options)["results"]
    assert (tmp_path / "made").read_text() == results[1] == "by pi" and results[2].strip() == str(tmp_path)
    assert server.logins == 1


def test_each_alias_gets_its_own_included_file_and_only_its_own_key(idle, server):
    ssh = idle.home / ".ssh"
    for name in ("id_ed25519", "work"):
        server.let_in(ssh / name, f'command="echo {name}"')
    files = {
        "config": "Include hosts/%n.conf",
        "hosts/one.conf": server.alias("*", "  IdentityFile ~/.ssh/work", "  IdentitiesOnly yes"),
        "hosts/two.conf": server.alias("*"),
    }
    write_files(ssh, files)
    with_ssh(idle, 'keys = "mount"')
    assert sh(idle, "ssh one x; ssh two x; ssh -G one | grep -c ^identityfile").stdout.split() == [
        "work",
        "id_ed25519",
        "1",
    ]
    assert {check["status"] for check in idle.json("verify")["checks"]} == {"pass"}


def test_a_windows_folder_and_two_aliases_of_one_server(idle, server):
    ssh, long = idle.home / "mnt/c/Users/me/.ssh", "an-alias-that-is-far-too-long-for-a-socket-name"
    blocks = []
    for name in ("one", "two", long, f"{long}-2"):
        server.let_in(ssh / name, f'command="echo {name}"')
        blocks.append(server.alias(name, rf"  IdentityFile C:\Users\me\.ssh\{name}", "  IdentitiesOnly yes"))
    write_files(ssh, {"config": "\ufeff" + "".join(blocks), "known_hosts": server.known_host})
    for file in [*ssh.iterdir(), ssh]:
        file.chmod(0o777)
        if file.is_file():
            file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    with_ssh(idle, 'keys = "mount"', f'dir = "{ssh}"')
    names = ["one", "two", long, f"{long}-2"] * 2
    assert sh(idle, "".join(f"ssh -o StrictHostKeyChecking=yes {name} x;" for name in names)).stdout.split() == names
    assert server.logins == 4 and private_keys_stored(idle) == []

    idle.sh("pkill -KILL -f '[s]sh: .*mux'")
    assert sh(idle, "ssh one x").stdout == "one\n", "a stale socket heals"


def test_host_keys_are_honoured_remembered_and_refused(idle, gateway, tmp_path):
    known, new = Sshd(tmp_path / "known", gateway), Sshd(tmp_path / "new", gateway)
    known.let_in(idle.home / ".ssh/id_ed25519")
    new.authorized.write_text(known.authorized.read_text())
    write_files(
        idle.home / ".ssh", {"config": known.alias("known") + new.alias("new"), "known_hosts": known.known_host}
    )
    with known, new:
        sh(with_ssh(idle, 'keys = "mount"'), "ssh -o StrictHostKeyChecking=yes known true; ssh new true")
        idle.pibox("recreate")
        sh(idle, "ssh -o StrictHostKeyChecking=yes new true")
    idle.pibox("recreate")
    known.new_host_key()
    new.new_host_key()
    with known, new:
        for alias in ("known", "new"):
            assert "HAS CHANGED" in sh(idle, f"ssh {alias} true", status=255).stderr
    assert (idle.home / ".ssh/known_hosts").read_text().count("\n") == 1


@contextmanager
def agent_with(key, socket):
    with subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.DEVNULL) as agent:
        try:
            eventually(socket.exists)
            run("ssh-add", key, env={**os.environ, "SSH_AUTH_SOCK": str(socket)})
            yield {"SSH_AUTH_SOCK": str(socket)}
        finally:
            agent.terminate()


def test_the_agent_signs_and_no_key_enters_the_box(idle, server):
    key = idle.home / ".ssh/id_work"
    server.let_in(key)
    alias = server.alias("nas", "  IdentityFile ~/.ssh/id_work", "  IdentitiesOnly yes", "  ControlMaster no")
    write_files(idle.home / ".ssh", {"config": "Include id_*\n" + alias})
    answer = with_ssh(idle, 'keys = "agent"').json("up", status=1)
    assert answer["state"] == "running" and "SSH_AUTH_SOCK is not set" in answer["error"]["message"]
    assert any("it is a private key" in note for note in answer["notes"])
    assert ("ssh.agent", "ssh") in findings(idle.json("verify", status=1), "fail")

    for name in ("a", "a", "b"):  # as after a reboot: another socket at the same path, or at another
        with agent_with(key, idle.home / name) as env:
            assert sh(idle, "ssh nas echo signed", env=env).stdout == "signed\n"
            assert idle.json("status")["container"] == answer["container"]
            assert (idle.home / name).stat().st_mode & 0o777 == 0o600
    assert server.logins == 3, "the user's ControlMaster no holds"
    assert private_keys_stored(idle) == [] and "ssh-dir" not in docker("inspect", idle.container)
    docker("restart", idle.container)  # with the agent's socket gone
    assert "is not a socket" in sh(idle, "true", env=env).stderr
    idle.pibox("down")
    assert docker("ps", "--all", "--quiet", f"--filter=name={idle.container}") == ""


def test_an_agent_socket_of_another_owner_is_reached_through_its_group(idle, monkeypatch):
    """As Docker Desktop offers it: 0660, and not the box's user's."""
    image = tools_image(as_approved(Workspace(idle.root, None)))
    make_key(idle.home / "key")
    monkeypatch.setattr(Engine, "ids", (4321, 4321))
    with agent_with(idle.home / "key", idle.home / "a"):
        (idle.home / "a").chmod(0o660)
        socket = Socket(str(idle.home / "a"), os.getgid(), "")
        # ssh-agent also looks at who is calling, which Docker Desktop's proxy does not. Opening it is the test.
        relay_agent(engine_on(HERE), idle.container, socket, lambda: image)
        assert (idle.home / "a").stat().st_mode & 0o777 == 0o660
        with pytest.raises(errors.StepFailed, match="Permission denied"):
            relay_agent(engine_on(HERE), idle.container, socket._replace(group=4322), lambda: image)


def test_the_boxs_own_config_and_key_are_kept_and_a_broken_one_stops_nothing(idle, server):
    write_files(idle.home, {".ssh/config": "Host secret\n  HostName not.granted\n"})
    idle.pibox("up")
    own = server.alias("mine", f"  User {USER}")
    idle.put("~/.ssh/config", own)
    server.authorized.write_text(idle.sh("ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519; cat ~/.ssh/*.pub"))
    idle.pibox("recreate")
    assert sh(idle, "ssh mine true; dssh mine true; cat ~/.ssh/config").stdout == own and server.logins == 1
    assert "hostname secret" in sh(idle, "ssh -G secret").stdout, "by default the box has nothing of the host's"

    faults = {
        "Host a\n  Nonsense yes\n": ("ssh.aliases", "nonsense"),
        "Host a\n  ControlPath /missing/%C\n": ("ssh.control_paths", "cannot write"),
        f"Host a\n  ControlPath /tmp/{'x' * 60}%C\n": ("ssh.control_paths", "too long"),
        "Host a b\n  HostName same\n  ControlPath /tmp/%C\n": ("ssh.control_paths", "a and b share"),
    }
    for config, (check, words) in faults.items():
        idle.put("~/.ssh/config", config)
        assert words in findings(idle.json("verify", status=1), "fail")[check, "ssh"]
    idle.put("~/.ssh/config", "Nonsense yes\n")
    assert "stops plain ssh" in idle.json("recreate")["notes"][0]
    sh(idle, "dssh -G x")


def test_verify_notices_an_alias_that_the_box_lacks(idle):
    write_files(idle.home, {".ssh/config": "Host one\n"})
    with_ssh(idle, 'keys = "mount"').pibox("up")
    write_files(idle.home, {".ssh/config": "Host one\nHost two\n  Port 2222\n"})
    assert "does not know two" in findings(idle.json("verify", status=1), "fail")["ssh.aliases", "ssh"]
    assert "port 2222" in sh(idle, "ssh -G two").stdout, "the next command brings it"
    idle.sh("echo 'Port 1' >/etc/ssh/ssh_config", root=True)
    assert "disagree" in findings(idle.json("verify", status=1), "fail")["ssh.aliases", "ssh"]
