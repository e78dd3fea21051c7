"""Back to the host, and into the box."""

import socket
import subprocess

from pibox.system.engine import engine_on
from pibox.system.machine import HERE
from tests.support.packages import AWKWARD
from tests.support.project import docker, findings, run, run_options, write_files
from tests.support.servers import eventually, free_port
from tests.support.sshd import Sshd, make_key, sh, with_ssh


def login(project, status=1):
    return findings(project.json("verify", "--connect", status=status), "fail" if status else "pass")[
        "ssh.login", "ssh"
    ]


def test_the_way_back_to_the_host(idle, gateway, tmp_path):
    host, lan = Sshd(tmp_path / "host", gateway), Sshd(tmp_path / "lan")  # only the host reaches its own loopback
    host.let_in(tmp_path / "mine")
    mine = host.authorized.read_text().rstrip("\n")
    host.authorized.write_text(mine)
    lan.let_in(idle.home / ".ssh/id_ed25519")
    files = {
        "lan.conf": lan.alias("nas", "  ProxyJump host"),
        ".ssh/config": "Host nas\n  Port 1\nHost *\n  ProxyJump far\n",
    }
    write_files(idle.home, files)
    with_ssh(idle, 'keys = "mount"', 'include = ["~/lan.conf"]', "host_access = true", f"host_port = {host.port}")
    assert any("No sshd listens" in note for note in idle.json("up")["notes"])
    assert login(idle).startswith("Refused: No sshd listens")
    key = idle.sh("cat ~/.ssh-local/devbox_jump_ed25519")
    authorize = ["ssh-authorize", "--file", host.authorized]

    host.address = "127.0.0.1"
    with host:
        assert any("loopback only" in note for note in idle.json("recreate")["notes"])
        assert "loopback only" in login(idle)
    assert idle.sh("cat ~/.ssh-local/devbox_jump_ed25519") == key

    host.address = gateway
    with host, lan, socket.socket(socket.AF_UNIX) as private:
        private.bind(str(idle.home / "s"))
        private.listen()
        assert idle.json(*authorize)["state"] == "absent" and login(idle).startswith("Not authorized")
        assert "run no command" in idle.pibox(*authorize, "--add", "--permit", f"127.0.0.1:{lan.port}").stdout
        assert "jumps only" in login(idle, status=0)
        assert sh(idle, "ssh nas echo jumped; ssh nas echo again").stdout == "jumped\nagain\n" and lan.logins == 1
        assert sh(idle, "ssh mac echo shell", status=1).stdout == ""
        for beyond in (f"127.0.0.1:{free_port()}", str(idle.home / "s")):
            assert "open failed" in sh(idle, f"ssh -o ControlPath=none -W {beyond} host", status=255).stderr

        idle.pibox(*authorize, "--add", "--permit", f"*:{lan.port}")
        sh(idle, f"ssh -o ControlPath=none -W {idle.home}/s host", status=255)
        assert "gives the box a shell" in idle.pibox(*authorize, "--add", "--shell").stdout
        assert sh(idle, "ssh mac echo shell").stdout == "shell\n"
        assert host.authorized.read_text().count("\n") == 2 and idle.json(*authorize)["state"] == "present"

    host.new_host_key()
    with host:
        assert login(idle).startswith("Changed key")
    idle.put("~/.ssh-local/devbox_jump_ed25519.pub", f"{mine}\n{mine}")
    assert idle.json(*authorize, "--add", status=1)["error"]["code"] == "ssh-key"
    idle.pibox("down")
    assert idle.json(*authorize, "--remove")["state"] == "removed"
    assert host.authorized.read_text() == f"{mine}\n"


def test_an_editors_way_into_the_box(box, tmp_path):
    (tmp_path / "config").write_text(box.pibox("ssh-config").stdout)
    box.pibox("recreate")
    ssh, bare = ["ssh", "-F", str(tmp_path / "config")], {"env": {"PATH": "/usr/bin:/bin"}}
    said = run(*ssh, box.container, 'whoami; echo "$AWKWARD"; hello there; pi --version', **bare).stdout
    assert said.splitlines() == ["developer", AWKWARD, "hello # there", "1.10.0"]
    assert run(*ssh, "-tt", box.container, "tty", **bare).stdout.startswith("/dev/pts/")
    run("rsync", "-e", " ".join(ssh), tmp_path / "config", f"{box.container}:by-rsync", **bare)
    run("scp", *ssh[1:], tmp_path / "config", f"{box.container}:by-scp", **bare)
    box.sh("cmp ~/by-rsync ~/by-scp")

    forward = ["-L", f"{box.home}/s:127.0.0.1:8000", box.container, "socat TCP-LISTEN:8000 'SYSTEM:echo inside'"]
    with subprocess.Popen([*ssh, *forward], stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **bare):

        def answer():
            with socket.socket(socket.AF_UNIX) as client:
                return client.connect_ex(str(box.home / "s")) == 0 and client.recv(100)

        assert eventually(answer) == b"inside\n"
    assert docker("port", box.container) == ""
    assert box.pibox("ssh-config", "--sidecar").stdout.strip() == box.sh("cat ~/.ssh-local/config")


def test_the_way_in_works_for_a_user_who_is_not_root(idle, tmp_path):
    docker(
        "run",
        "--detach",
        "--network=none",
        f"--name={idle.container}",
        *run_options(501, 20),
        idle.image,
        "sleep",
        "600",
    )
    target, key = engine_on(HERE).exec_as((501, 20), idle.container), " ".join(make_key(tmp_path / "key").split()[:2])
    (tmp_path / "known").write_text(f"box {target.run('/opt/pibox/bin/sshd').text}\n")
    proxy = " ".join([*target.argv(with_input=True), "/opt/pibox/bin/sshd", key])
    options = [
        f"-oProxyCommand={proxy}",
        f"-oUserKnownHostsFile={tmp_path}/known",
        "-oIdentityAgent=none",
        "-i",
        tmp_path / "key",
    ]
    assert run("ssh", "-F", "none", *options, "-tt", "developer@box", "id -u").stdout.strip() == "501"
