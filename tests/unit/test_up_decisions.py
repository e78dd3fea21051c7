"""What `up`, `recreate` and `down` do with the container that they find."""

import threading

import pytest

from pibox.features.runs.records import Records, Run, RunBatch
from pibox.project.workspace import find_workspace
from pibox.system.engine import engine_on
from pibox.targets.container import confinement, lookup
from tests.support.project import run, write_files

CHANGED = "[box]\nmemory = '1g'"


def events(fake):
    return [event for event, name in fake.engine.events if "-guard-" not in name]


def put_in(fake, state, *, busy=False):
    fake.pibox("up")
    if busy:
        fake.engine.work[fake.box["Id"]] = "pi --continue"
    if state != "running":
        fake.engine.cli({"stopped": "stop", "paused": "pause"}[state], fake.container)


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(confinement, "SETTLING_TIME", 0)


def test_a_dry_run_and_status_create_nothing(fake):
    fake.pibox("lock")
    assert fake.json("status")["state"] == "absent"
    assert (fake.engine.containers, fake.engine.volumes) == ([], {})
    fake.pibox("up")
    assert fake.json("up", "--dry-run")["steps"] == [] and events(fake) == []


@pytest.mark.parametrize(("state", "expected"), [("running", []), ("stopped", ["start"]), ("paused", ["unpause"])])
def test_a_box_that_is_up_to_date_is_kept(fake, state, expected):
    put_in(fake, state)
    before = fake.box["Id"]
    assert fake.json("status")["state"] == state
    answer = fake.json("up")
    assert (answer["state"], answer["stale"], answer["container"]["id"]) == ("running", False, before)
    assert events(fake) == expected


@pytest.mark.parametrize("change", [CHANGED, "[box]\nenv.A = '1'", "[image]\napt = ['jq']"])
@pytest.mark.parametrize("state", ["running", "stopped", "paused"])
def test_an_idle_box_that_is_out_of_date_is_removed_only_after_the_new_one_has_started(fake, state, change):
    put_in(fake, state)
    before = fake.box["Id"]
    assert fake.configure(change).json("status")["stale"]
    assert not fake.json("up")["stale"] and fake.box["Id"] != before
    assert [event for event in events(fake) if event != "unpause"] == ["create", "stop", "start", "remove"]


@pytest.mark.parametrize("state", ["running", "paused"])
def test_a_busy_box_is_kept_with_a_warning_until_recreate(fake, state):
    put_in(fake, state, busy=True)
    before = fake.box["Id"]
    said = fake.configure(CHANGED).pibox("up").stderr
    assert "busy with `pi --continue`" in said and "pibox recreate" in said
    assert (fake.box["Id"], fake.box["State"]["Status"]) == (before, "running")
    assert not fake.json("recreate")["stale"] and fake.box["Id"] != before


@pytest.mark.parametrize("busy", [False, True])
def test_a_paused_box_whose_processes_docker_does_not_list_is_unpaused_and_asked_again(fake, monkeypatch, busy):
    """Docker does this if the pause came just as a health check was starting."""
    put_in(fake, "paused", busy=busy)
    before, unpaused = fake.box["Id"], threading.Event()
    listing, unpausing = fake.engine._processes, fake.engine._unpause
    monkeypatch.setattr(lookup, "PAUSED_ANSWER_TIME", 1)
    monkeypatch.setattr(fake.engine, "_processes", lambda name: unpaused.wait() and listing(name))
    monkeypatch.setattr(fake.engine, "_unpause", lambda *given: unpausing(*given) or unpaused.set())
    assert fake.configure(CHANGED).json("up")["stale"] == busy == (fake.box["Id"] == before)


def test_a_busy_box_that_can_read_a_newly_hidden_file_is_refused(fake):
    write_files(fake.root, {".env": "KEY=1"})
    put_in(fake, "running", busy=True)
    assert fake.local("[box]\nhide = ['.env']").json("up", status=1)["error"]["code"] == "not-hidden"
    assert events(fake) == []


def test_the_old_box_runs_again_if_the_new_one_does_not_start(fake):
    put_in(fake, "running")
    old = fake.box
    fake.engine.refuses_start = lambda container: container is not old
    assert "cannot start" in fake.configure(CHANGED).pibox("up", status=1).stderr
    assert fake.engine.containers == [fake.guard, old, fake.keeper] and old["State"]["Running"]


def test_a_new_box_that_a_killed_run_left_is_removed(fake):
    fake.engine.cli("create", f"--name={fake.container}-next", "--label=dev.pibox.workspace=x", "image")
    fake.pibox("up")
    assert fake.engine.containers == [fake.guard, fake.box, fake.keeper]


@pytest.mark.parametrize("command", ["up", "recreate", "down"])
def test_a_foreign_container_with_the_name_of_the_box_is_left_alone(fake, command):
    fake.engine.cli("run", "--detach", f"--name={fake.container}", "image")
    assert fake.json(command, status=1)["error"]["code"] == "name-taken" and events(fake) == []


def test_a_box_that_lost_a_mount_is_replaced(fake):
    run("git", "init", "--quiet", fake.root)
    put_in(fake, "running")
    before = fake.box["Id"]
    fake.engine.lost_mounts.add((before, f"{fake.root}/.git/hooks"))
    assert not fake.json("up")["stale"] and fake.box["Id"] != before


def test_an_engine_that_always_drops_mounts_gets_no_loop_of_new_boxes(fake):
    run("git", "init", "--quiet", fake.root)
    fake.engine.drops_nested_mounts = True
    for expected in (["create", "start"], []):
        assert fake.json("up", status=1)["error"]["code"] == "mounts-dropped" and events(fake) == expected


def test_a_problem_on_the_volume_fails_up_and_leaves_the_box_running(fake):
    fake.engine.report["problems"] = ["settings.json is not JSON."]
    error = fake.json("up", status=1)["error"]
    assert (error["code"], error["message"]) == ("not-converged", "settings.json is not JSON.")
    assert fake.box["State"]["Running"]


@pytest.mark.parametrize(("busy", "status", "state"), [(False, 0, "exited"), (True, 1, "running")])
def test_two_images_never_run_on_one_volume(fake, busy, status, state):
    put_in(fake.local("[box]\nvolume = 'shared'"), "running", busy=busy)
    other = fake.neighbour("other").configure("[image]\napt = ['jq']").local("[box]\nvolume = 'shared'")
    other.pibox("up", status=status)
    assert fake.box["State"]["Status"] == state and bool(other.box) != busy


def test_a_named_box_runs_beside_the_first_on_the_same_volume(fake):
    first, second = fake.json("up"), fake.json("up", "--box", "review")
    assert first["volume"] == second["volume"] and first["container"] != second["container"]
    assert [each["State"]["Running"] for each in fake.engine.containers] == [True] * 6  # each has a guard and a keeper


def test_down_needs_no_valid_config_and_keeps_the_volume(fake):
    put_in(fake, "running", busy=True)
    assert "pi --continue" in fake.configure("[broken").pibox("down").stderr
    assert (fake.engine.containers, list(fake.engine.volumes)) == ([], [fake.volume, fake.checkpoints])
    assert fake.json("down")["removed"] is False


def test_down_with_the_volume_names_the_runs_that_keep_theirs(fake):
    fake.pibox("up")
    given = {"id": "1", "base": "", "pi_arguments": [], "checks": [], "timeout": 1, "max_cost": None, "jobs": 1}
    records = Records(find_workspace())
    for name, host, is_settled in (("going", None, False), ("fetched", None, True), ("elsewhere", "nas", False)):
        order = RunBatch(**given, host=host, engine="docker")
        records.save(Run(name=name, prompt="", order=order, created=0, is_settled=is_settled))
    assert "The volumes of these runs are kept: going. To delete a run" in fake.pibox("down", "--volume").stdout


def test_a_damaged_record_of_a_run_stops_down_before_it_deletes_the_volume(fake):
    fake.pibox("up")
    write_files(Records(find_workspace()).folder, {"damaged/run.json": "{"})
    assert fake.json("down", "--volume", status=1)["error"]["code"] == "run-record"
    assert fake.volume in fake.engine.volumes


def test_a_request_keeps_its_time_limit_while_another_is_made(fake):
    api = engine_on(fake.machine).api
    with api._request("top", 5) as client:
        api.volumes()
        assert client.timeout == 5
