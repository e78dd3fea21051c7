"""A box that someone paused with `docker pause`."""

from tests.support.project import docker


def test_a_paused_box_with_work_in_it_is_busy(box):
    before = box.json("status")["container"]
    docker("exec", "--detach", box.container, "sleep", "600")
    docker("pause", box.container)
    box.local('[box]\nenv = { NEW = "1" }\n')
    status = box.json("status")
    assert (status["state"], status["stale"]) == ("paused", True) and "paused" in box.pibox("status").stdout
    listed = box.json("list")
    assert [each["state"] for each in listed["boxes"] if each["name"] == box.container] == ["paused"]
    assert [each["kind"] for each in listed["other"] if each["name"] == f"{box.container}-keeper"] == [
        "keeper of checkpoints"
    ]
    assert "is paused" in box.json("verify", status=3)["error"]["message"]
    assert box.json("up", "--dry-run")["steps"] == ["keep the box, which is out of date but busy"]
    saved = box.json("backup")["backup"]["file"]
    assert box.json("restore", saved, "--replace", status=1)["error"]["code"] == "volume-busy"

    done = box.pibox("up")
    assert "busy with `sleep 600`" in done.stderr and box.json("status")["container"] == before
    box.sh("pkill -f 'sleep 60[0]'", root=True)
    docker("pause", box.container)
    assert box.json("up")["container"] != before, "an idle one is replaced"
    docker("pause", box.container)
    assert box.pibox("exec", "--", "printenv", "NEW").stdout == "1\n"
    docker("pause", box.container)
    assert box.json("down")["removed"]
