"""What pibox decides about [services]. tests/engine/test_services.py runs real ones."""

import json
import os
import tarfile

import pytest

from pibox.features.box import tasks as box_tasks
from pibox.system.console import Result
from pibox.targets.container import rehearsal, services, start
from tests.support.packages import declare
from tests.support.project import run, write_files

DB = '[services.db]\nimage = "postgres"\ndata = "/data"\nready = "pg_isready"\n'
WEB = '[services.web]\nrun = "serve"\nready = "true"\n'


@pytest.fixture
def up(fake):
    fake.machine.ids = os.getuid(), os.getgid()
    fake.configure(DB + WEB).pibox("up")
    return fake


@pytest.fixture(autouse=True)
def _on_create_is_only_recorded(fake, monkeypatch):
    monkeypatch.setattr(start, "_run", lambda _project, _box, command: fake.machine.commands.append(command))


def service(project, name):
    return project.engine.container(f"{project.container}-service-{name}")


def events(project):
    """What the last command did to the box and its services."""
    own = (each for each in project.engine.events if each[1].startswith(project.container))
    return [f"{what} {name.removeprefix(project.container).removeprefix('-service-') or 'box'}" for what, name in own]


def states(answer):
    return {each["name"]: each["state"] for each in answer["services"]}


def data_of(project, name="db"):
    return project.engine.folder_of(f"{project.container}-data-{name}")


def make_busy(project):
    project.engine.work[project.box["Id"]] = "pi"


def test_services_start_in_order_and_before_on_create(fake):
    fake.configure(f"[box]\non_create = ['migrate']\n{DB}{WEB}")
    assert states(fake.json("up")) == {"db": "ready", "web": "ready"}
    words = [" ".join(command) for command in fake.machine.commands]
    marks = ("pull --quiet postgres", "-service-db ", "pg_isready", "-service-web ", "migrate")
    order = [next(index for index, line in enumerate(words) if mark in line) for mark in marks]
    assert order == sorted(order)
    assert service(fake, "db")["HostConfig"]["NetworkMode"] == f"container:{fake.box['Id']}"


def test_an_idle_up_is_cached_until_a_service_restarts(up):
    assert states(up.json("up")) == {"db": "ready", "web": "ready"}
    assert not any(command[0] == "api" for command in up.machine.commands)
    up.engine.cli("start", service(up, "db")["Id"])
    up.engine.unready.add("db")
    assert "was not ready within" in up.pibox("up", status=1).stderr


def test_a_change_replaces_only_that_service_even_in_a_busy_box(up):
    make_busy(up)
    up.configure(DB.replace("pg_isready", "other") + WEB + 'env = { A = "1" }\n')
    assert up.json("up", "--dry-run")["steps"] == ["replace the service web"] and events(up) == []
    assert not up.json("up")["stale"]
    assert events(up) == ["stop web", "remove web", "create web", "start web"]


def test_a_newer_image_under_the_same_name_replaces_the_service(up):
    up.engine.pulled["postgres"] = "sha256:" + "1" * 64
    assert [each["stale"] for each in up.json("status")["services"]] == [True, False]


def test_a_removed_service_keeps_its_data(up):
    up.configure("")
    assert "remove the service db, and keep its data" in up.json("up", "--dry-run")["steps"]
    assert up.json("up")["services"] == [] and not service(up, "db")
    assert {"kind": "service data", "name": data_of(up).name, "size": None} in up.json("list")["other"]
    assert up.json("backup")["services"] == ["db"]
    assert data_of(up).name in up.pibox("down").stdout


@pytest.mark.parametrize(
    ("fault", "words"),
    [("unready", "was not ready within 0 s. `pg_isready` exited with status 2: no response"), ("crashing", "exiting")],
)
def test_a_service_that_never_gets_ready_fails_up_and_leaves_the_box(fake, monkeypatch, fault, words):
    monkeypatch.setattr(services, "READY_TIME", 0)
    getattr(fake.engine, fault).add("db")
    fake.engine.log = "FATAL: \x1b[2Jno room"
    done = fake.configure(f"[box]\non_create = ['migrate']\n{DB}{WEB}").pibox("up", status=1)
    assert words in done.stderr and "no room" in done.stderr and "\x1b" not in done.stderr
    assert fake.box["State"]["Running"] and not service(fake, "web") and "migrate" not in str(fake.machine.commands)
    getattr(fake.engine, fault).clear()
    fake.engine.cli("stop", service(fake, "db")["Id"])
    assert states(fake.json("up")) == {"db": "ready", "web": "ready"}


def test_a_service_that_the_engine_does_not_restart_fails_up_before_the_limit(fake, monkeypatch):
    monkeypatch.setattr(services, "RESTART_TIME", 0)
    monkeypatch.setattr(services, "why_not_ready", lambda _, found: fake.engine.cli("stop", found.id) or "no")
    assert "has exited, and was not restarted" in fake.configure(DB).pibox("up", status=1).stderr


def test_an_image_that_cannot_be_pulled_costs_no_running_service(up):
    done = up.configure(DB.replace("postgres", "missing") + WEB).pibox("up", status=1)
    assert "missing of the service db cannot be pulled" in done.stderr and events(up) == []


def test_services_follow_the_box(up):
    kept = service(up, "db")["Id"]
    up.engine.cli("stop", up.container)
    up.engine.cli("start", up.container)
    assert all(each["stale"] for each in up.json("status")["services"])
    up.pibox("up")
    assert events(up) == ["stop db", "start db", "stop web", "start web"] and service(up, "db")["Id"] == kept
    up.engine.cli("pause", kept)
    assert states(up.json("status"))["db"] == "paused" and states(up.json("up"))["db"] == "ready"
    up.pibox("recreate")
    assert events(up).index("stop web") < events(up).index("start -next")
    assert service(up, "db")["HostConfig"]["NetworkMode"] == f"container:{up.box['Id']}"
    up.pibox("down")
    assert up.engine.containers == [] and data_of(up).name in up.engine.volumes
    assert states(up.json("status")) == {"db": "absent", "web": "absent"}


def test_a_failed_replacement_brings_the_services_back(up):
    up.engine.refuses_start = lambda container: container["Name"].endswith("-next")
    up.pibox("recreate", status=1)
    assert states(up.json("status")) == {"db": "ready", "web": "ready"}


@pytest.mark.parametrize("box_is_stopped", [False, True])
def test_another_project_that_takes_the_volume_stops_the_services(up, box_is_stopped):
    if box_is_stopped:
        up.engine.cli("stop", up.container)
    other = up.neighbour("other").configure(f'[box]\nvolume = "{up.volume}"\n[settings]\ntheme = "light"\n')
    other.pibox("trust", "up")
    assert states(up.json("status")) == {"db": "stopped", "web": "stopped"}


def test_each_box_has_its_own_services_and_data(up):
    main, named = up.json("status")["services"][0], up.json("up", "--box", "review")["services"][0]
    assert main["container"] != named["container"] and main["volume"] != named["volume"]
    up.pibox("down", "--box", "review")
    assert states(up.json("status")) == {"db": "ready", "web": "ready"}


def test_a_service_reaches_no_more_than_the_box(fake):
    run("git", "init", fake.root)
    box = f'[box]\nhide = [".env"]\npass_env = ["KEY"]\nenv = {{ A = "1" }}\nmounts = ["{fake.home}/d:/d:ro"]\n'
    write_files(fake.home, {"d/x": ""})
    fake.configure(box + DB + WEB, {".env": "FILED=hunter2"}).pibox("trust")
    fake.pibox("up", env={"KEY": "hunter2"})
    db, web = service(fake, "db"), service(fake, "web")
    assert web["Mounts"] == [each for each in fake.box["Mounts"] if each["Destination"] != "/run/pibox/relay"]
    assert "A=1" in web["Config"]["Env"]
    assert [each["Type"] for each in db["Mounts"]] == ["volume"] and db["Config"]["Env"] == []
    assert "hunter2" not in json.dumps([db, web])
    for options in (each["HostConfig"]["Options"] for each in (db, web)):
        assert (options["cap-drop"], options["pids-limit"]) == (["ALL"], ["4096"])
        assert options["security-opt"] == ["no-new-privileges"] and "NET_RAW" not in options["cap-add"]

    make_busy(fake)
    fake.configure(box.replace("mounts", "# mounts") + DB + WEB).pibox("trust")
    fake.pibox("status")
    assert "pg_isready" not in str(fake.machine.commands)
    assert fake.json("up", status=1)["error"]["code"] == "access-withdrawn"
    assert not web["State"]["Running"] and not db["State"]["Running"]


def test_a_busy_outdated_box_gets_no_new_service_with_its_mounts(fake):
    fake.pibox("up")
    make_busy(fake)
    done = fake.configure('[box]\nmemory = "1g"\n' + WEB + DB).pibox("up")
    assert "web has the box's own mounts" in done.stderr and service(fake, "db") and not service(fake, "web")


def test_a_changed_service_in_the_image_of_a_busy_outdated_box_keeps_running(up):
    make_busy(up)
    answer = up.configure('[box]\nmemory = "1g"\n' + DB + WEB.replace('"serve"', '"other"')).json("up")
    assert events(up) == [] and [each["stale"] for each in answer["services"]] == [False, True]


def test_a_confined_project_pulls_an_image_only_once_it_is_approved(fake):
    sealed = "[box]\nhide = ['.env']\n"
    fake.configure(sealed + DB, {".env": ""}).pibox("trust", "up")
    assert fake.json("status")["unapproved"] == []
    fake.configure(sealed + DB.replace("postgres", "other"))
    assert fake.json("up", status=2)["error"]["code"] == "not-approved" and list(fake.engine.pulled) == ["postgres"]


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (DB + 'run = "postgres \'"', "unclosed quote"),
        (DB.replace("/data", "/a/.."), "other than /"),
        (WEB + 'data = "ROOT/db"', "overlaps"),
        (WEB + 'data = "/home"', "overlaps"),
        (WEB + '[box]\nmounts = ["./inside:/inside:ro"]', "could replace that path with a link"),
    ],
)
def test_what_is_refused(fake, config, words):
    fake.configure(config.replace("ROOT", str(fake.root)), {"inside/x": ""}).pibox("trust")
    assert words in fake.pibox("up", status=2).stderr and fake.engine.containers == []


def test_a_repository_with_other_worktrees_can_have_a_service_with_the_box_mounts(fake):
    git = ["git", "-C", fake.root, "-c", "user.name=T", "-c", "user.email=t@example.com"]
    for words in (["init"], ["commit", "--allow-empty", "-m", "x"], ["worktree", "add", fake.home / "other"]):
        run(*git, *words)
    assert states(fake.configure(WEB).json("up")) == {"web": "ready"}


def test_a_volume_that_is_not_pibox_own_is_neither_mounted_nor_deleted(fake):
    fake.engine.volumes[data_of(fake).name] = {"Name": data_of(fake).name, "Labels": {}}
    assert "pibox did not create" in fake.configure(DB).pibox("up", status=1).stderr
    assert data_of(fake).name not in fake.json("down", "--volume")["volumes"]


def test_logs(up):
    up.engine.log = "listening"
    assert up.pibox("logs", "--service", "db").stdout == "listening\n"
    assert service(up, "db")["Id"] in up.machine.commands[-1]
    assert "pibox logs --service web\nlistening" in up.pibox("logs").stdout
    assert "The services are: db, web" in up.pibox("logs", "--service", "bd", status=2).stderr
    up.pibox("down")
    assert "has not been started" in up.pibox("logs", "--service", "db", status=3).stderr


def test_a_backup_stops_only_services_with_data_and_is_format_1_without_any(fake):
    fake.configure(WEB).pibox("up")
    assert b"format=1" in open_backup(fake.json("backup")) and events(fake) == []
    fake.configure(WEB + DB).pibox("up")
    assert b"format=2" in open_backup(fake.json("backup")) and events(fake) == ["stop db", "start db"]


def open_backup(answer):
    with open(answer["backup"]["file"], "rb") as file:
        return file.read(1024)


def test_an_interrupted_backup_starts_the_services_again(world, up):
    start = world.state()
    for number in world.kills("backup"):
        world.go_back_to(start)
        assert world.interrupted(number, "backup").returncode == 130
        up.pibox("up")
        assert states(up.json("status")) == {"db": "ready", "web": "ready"} and world.leftovers() == []


def test_restore_replaces_only_the_data_that_the_backup_has(up):
    write_files(data_of(up), {"rows": "first"})
    first = up.json("backup")["backup"]["file"]
    up.configure(DB + DB.replace("db", "cache")).pibox("up")
    write_files(data_of(up), {"rows": "second", "more": ""})
    write_files(data_of(up, "cache"), {"keys": "kept"})
    assert f"{data_of(up).name} is not empty" in up.pibox("restore", first, status=1).stderr
    second = up.json("restore", first, "--replace")["backup"]["file"]
    assert os.listdir(data_of(up)) == ["rows"] and (data_of(up) / "rows").read_text() == "first"
    assert (data_of(up, "cache") / "keys").read_text() == "kept"
    up.pibox("restore", second, "--replace")
    assert (data_of(up) / "rows").read_text() == "second"


def test_data_that_another_container_is_using_is_left_alone(up):
    backup = up.json("backup")["backup"]["file"]
    up.engine.cli("run", "--detach", "--name=theirs", f"--mount=type=volume,source={data_of(up).name},target=/d", "x")
    for command in (["backup"], ["restore", backup, "--replace"], ["down", "--volume"]):
        assert up.json(*command, status=1)["error"]["code"] == "volume-busy" and events(up) == []


def test_a_fresh_home_keeps_the_data(up, monkeypatch):
    monkeypatch.setattr(box_tasks, "verified", lambda _: Result())
    write_files(data_of(up), {"rows": "kept"})
    assert states(up.json("recreate", "--fresh-home")) == {"db": "ready", "web": "ready"}
    assert (data_of(up) / "rows").read_text() == "kept"


@pytest.mark.parametrize("has_home", [True, False])
def test_down_with_volumes_backs_the_data_up_first(up, has_home):
    write_files(data_of(up), {"rows": "months"})
    if not has_home:
        up.pibox("down")
        del up.engine.volumes[up.volume]
    answer = up.json("down", "--volume")
    with tarfile.open(answer["backup"]["file"]) as tar:
        assert tar.extractfile("services/db/rows").read() == b"months"
    assert [*up.engine.volumes] == [up.checkpoints] and up.engine.containers == []


def test_an_upgrade_runs_the_checks_beside_copies_of_the_services(world, fake, monkeypatch):
    fake.configure(DB + WEB + declare("x", source="npm:x") + '[[checks]]\nname = "db"\nrun = "psql"\n').pibox("up")
    write_files(data_of(fake), {"rows": "real"})
    seen, passing = [], rehearsal.verify

    def look(*arguments, custom):
        copies = [each for each in world.strangers() if fake.engine.service(each["Id"])]
        if custom:
            folder = fake.engine.folder_of(copies[0]["Mounts"][0]["Name"])
            seen.extend([len(copies), folder != data_of(fake), (folder / "rows").read_text()])
        return passing(*arguments)

    monkeypatch.setattr(rehearsal, "verify", look)
    fake.engine.newest_version = "2.0.0"
    fake.pibox("upgrade", "--package", "x")
    assert seen == [2, True, "real"] and world.leftovers() == []


@pytest.mark.parametrize(
    ("kind", "config", "key"),
    [
        ("devcontainer", DB, "services"),
        ("kubernetes", "[box]\npids = 500", "box.pids"),
    ],
)
def test_an_export_refuses_what_its_format_cannot_hold(fake, kind, config, key):
    done = fake.configure(config).pibox("export", kind, "--image", "team/box", status=2)
    assert f": {key} " in done.stderr


@pytest.mark.parametrize("command", ["backup", "down", "down --volume", "recreate"])
@pytest.mark.parametrize(
    ("takes", "given", "is_killed"), [(15, "", False), (200, "", True), (200, "4m", False), (15, "5s", True)]
)
def test_a_service_has_time_to_stop_and_a_forced_kill_is_a_failure(up, command, takes, given, is_killed):
    up.engine.stop_times["db"] = takes
    (up.engine.folder_of(up.volume) / "work").write_text("months of it")
    up.configure(DB + (f"stop_timeout = '{given}'\n" if given else "") + WEB)
    if command == "recreate":  # which stops the service as it was created
        up.engine.stop_times["db"] = 0
        up.pibox("up")
        up.engine.stop_times["db"] = takes
    done = up.pibox(*command.split(), status=int(is_killed and command != "recreate"))
    assert ("The service db did not stop within" in done.stderr) == is_killed
    assert bool(list(up.home.rglob("*.tar"))) == (command in ("backup", "down --volume") and not is_killed)
    assert (up.volume in up.engine.volumes) == (command != "down --volume" or is_killed)
    assert command != "backup" or service(up, "db")["State"]["Running"]
    assert command != "down" or up.engine.containers == []


@pytest.mark.parametrize(
    ("declared", "kept"),
    [
        (["/var/lib/postgresql/data"],) * 2,
        (["/data/configdb", "/data/db"], ["/data/db"]),
        (["/logs", "/data"], ["/data"]),
        ([], []),
    ],
)
def test_a_service_keeps_the_folder_that_its_image_declares(fake, declared, kept):
    fake.engine.declared["db"] = declared
    fake.configure("[services.db]\nimage = 'db'\n").pibox("up")
    assert [each["Destination"] for each in service(fake, "db")["Mounts"]] == kept
    assert fake.json("status")["services"][0]["stale"] is False
    assert fake.json("backup")["services"] == ["db"] * len(kept)


def test_a_restore_replaces_nothing_if_a_service_had_to_be_killed(up):
    (data_of(up, "db") / "rows").write_text("old")
    file = up.json("backup")["backup"]["file"]
    (data_of(up, "db") / "rows").write_text("new")
    up.engine.stop_times["db"] = 200
    assert up.json("restore", file, "--replace", status=1)["error"]["code"] == "service-killed"
    assert (data_of(up, "db") / "rows").read_text() == "new"


def test_a_data_folder_that_the_engine_would_cover_is_refused(fake):
    fake.engine.declared["db"] = ["/var/lib/postgresql/data"]
    said = fake.configure("[services.db]\nimage = 'db'\ndata = '/var/lib/postgresql'\n").pibox("up", status=1)
    assert 'data = "/var/lib/postgresql/data"' in said.stdout + said.stderr


def test_a_service_with_nothing_to_save_is_not_waited_for(fake):
    fake.configure("[services.mock]\nimage = 'mock'\n").pibox("up")
    fake.engine.stop_times["mock"] = 10**6
    assert service(fake, "mock")["Config"]["StopTimeout"] == 10 and "killed" not in fake.pibox("down").stderr


@pytest.mark.parametrize("config", ["[broken", "[box]\nvolume = 'other'\n", None])
def test_a_backup_works_from_the_config_that_was_last_approved(up, config):
    up.configure(config) if config else (up.root / "pibox.toml").unlink()
    answer = up.json("backup")
    assert (answer["volume"]["name"], answer["services"]) == (up.volume, ["db"]) and service(up, "db")["State"][
        "Running"
    ]


@pytest.mark.parametrize("answer", [None, False, True])
def test_down_with_the_volume_asks_before_it_ends_a_pi(up, monkeypatch, answer):
    up.engine.work[up.box["Id"]] = "pi"
    monkeypatch.setattr(box_tasks, "ask", lambda _: answer)
    said = up.pibox("down", "--volume", status=0 if answer else 1).stderr
    assert ("busy with `pi`" in said, up.engine.events == []) == (not answer, not answer)


def test_each_service_is_known_by_its_name(up):
    assert up.box["Hosts"].split()[:3] == ["127.0.0.1", "db", "web"]


def test_the_lock_pins_an_image_until_it_is_moved_by_name(fake):
    def pinned():
        return json.loads(fake.lock.read_text())["services"]["db"]["digest"]

    old, new = ("sha256:" + digit * 64 for digit in "12")
    fake.engine.published["postgres"] = old
    fake.configure(DB).pibox("up")
    assert pinned() == old and service(fake, "db")["ImageID"] == f"postgres@{old}"
    fake.engine.published["postgres"] = new
    fake.engine.cli("pull", "postgres")
    for command in (["lock", "--update"], ["recreate"]):
        fake.pibox(*command)
    assert pinned() == old and service(fake, "db")["ImageID"] == f"postgres@{old}"
    assert f"postgres@{old}" in fake.pibox("export", "compose").stdout
    assert f"~ postgres at {new[:19]}" in fake.pibox("lock", "--package", "services.db").stdout
    fake.pibox("up")
    assert pinned() == new and service(fake, "db")["ImageID"] == f"postgres@{new}"
    fake.configure("").pibox("up")
    assert "services" not in json.loads(fake.lock.read_text())


def test_a_service_of_ones_own_is_not_pinned_for_the_team(fake):
    fake.engine.published["postgres"] = digest = "sha256:" + "1" * 64
    fake.local(DB).pibox("up")
    assert "postgres" not in fake.lock.read_text() and service(fake, "db")["ImageID"] == f"postgres@{digest}"


def test_in_a_confined_project_the_agent_cannot_choose_the_digest(fake):
    fake.engine.published["postgres"] = "sha256:" + "1" * 64
    fake.configure(f'[box]\nnetwork = "none"\n{DB}').pibox("trust")
    fake.pibox("up")
    fake.lock.write_text(fake.lock.read_text().replace("1" * 64, "2" * 64))
    assert "services.db.image in pibox.lock" in fake.json("up", status=2)["error"]["message"]
