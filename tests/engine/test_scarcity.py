"""A box that is short of CPU, or whose /dev/shm is full."""

from tests.support.packages import extension
from tests.support.project import docker, findings

FILL = "cat /dev/zero >/dev/shm/filler 2>/dev/null || true"


def test_pi_in_a_starved_box_is_hung_only_if_an_extension_spins(box):
    docker("update", "--cpus=0.1", box.container)
    short = {"PIBOX_PROBE_TIMEOUT": "3"}
    assert {check["status"] for check in box.json("verify", env=short)["checks"]} == {"pass"}
    box.sh("cat >/opt/hooks/extensions/gate.ts", root=True, input=extension("for (;;);"))
    assert "hung" in findings(box.json("verify", status=1, env=short), "fail")["pi.loaded", "hooks"]


def test_a_full_dev_shm_is_named_and_commands_still_run(box):
    box.sh(FILL)
    assert box.pibox("exec", "--", "echo", "ran").stdout == "ran\n"
    pi = box.pibox("pi", "--", "--version")
    assert "1.10.0" in pi.stdout and [line for line in pi.stderr.splitlines() if "/dev/shm is full" in line]
    assert "/dev/shm is full" in str(box.json("up", status=1))
    box.pibox("verify")
    box.pibox("exec", "--", "rm", "/dev/shm/filler")
    assert box.json("up")["problems"] == []
    assert box.sh("ls -d /dev/shm/pibox/started*") == "/dev/shm/pibox/started"


def test_a_command_runs_where_dev_shm_takes_no_more_files(idle):
    fill = "i=0; while true 2>/dev/null >/dev/shm/$i; do i=$((i + 1)); done"
    small = "--tmpfs=/dev/shm:nr_inodes=64,mode=1777"
    done = idle.run_as(1000, f"{fill}; /opt/pibox/bin/enter name echo ran", "--ipc=none", small)
    assert done.stdout == "ran\n" and "/dev/shm is full" in done.stderr
