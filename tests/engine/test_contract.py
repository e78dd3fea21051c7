"""What the unit tests take for true of an engine. Each case runs on the fake engine and on the real one."""

import json
import os
from contextlib import suppress
from dataclasses import replace

import pytest

from pibox.core.errors import StepFailed
from pibox.core.paths import BOX_HOME
from pibox.system.engine import Engine, labels, owned, spec
from pibox.system.engine.api import Missing
from pibox.system.engine.objects import Mount
from pibox.system.engine.spec import ContainerSpec
from pibox.system.machine import Machine
from pibox.targets.box import backup
from pibox.targets.container.helper import Helper
from pibox.targets.container.lookup import work_in
from pibox.targets.protocol import Report
from tests.support.fake_machine import FakeMachine

LABEL = "dev.pibox.test"


class Place:
    def __init__(self, engine, image):
        self.engine, self.api, self.image, self.prefix = engine, engine.api, image, f"pibox-{os.urandom(4).hex()}"
        self.made = []

    def name(self, ending):
        return f"{self.prefix}-{ending}"

    def spec(self, ending, **fields):
        fields.setdefault("labels", {LABEL: self.prefix})
        idle = ContainerSpec(self.image, ["/bin/sleep", "infinity"], name=self.name(ending), **fields)
        return replace(idle, extra=["--stop-timeout=0", "--no-healthcheck"]).for_user(self.engine.ids)

    def create(self, ending, **fields):
        self.made.append(spec.create(self.engine, self.spec(ending, **fields)))
        return self.api.container(self.made[-1])

    def start(self, ending, **fields):
        self.api.start((created := self.create(ending, **fields)).id)
        return self.api.container(created.id)

    def volume(self, ending):
        owned.create_volume(self.engine, LABEL, self.name(ending), self.prefix)
        return self.name(ending)

    def clear(self):
        for container in reversed(self.made):
            with suppress(Missing):
                self.api.remove_container(container, with_anonymous_volumes=True)
        owned.remove_abandoned(self.engine)
        for helper in self.api.containers(volume=self.name("home")):
            self.api.remove_container(helper.id, with_anonymous_volumes=True)
        for volume in (each.name for each in self.api.volumes() if each.name.startswith(self.prefix)):
            self.api.remove_volume(volume)


@pytest.fixture(params=["fake", "real"])
def place(request, kit, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("DOCKER_CONFIG", kit.env["DOCKER_CONFIG"])
    monkeypatch.setenv("PIBOX_ENGINE", "docker")
    yield (made := Place(Engine(FakeMachine(tmp_path) if request.param == "fake" else Machine()), kit.image))
    made.clear()


def test_what_does_not_exist_is_none_and_no_error(place):
    absent = place.name("absent")
    assert [look(absent) for look in (place.api.container, place.api.volume, place.api.network)] == [None] * 3
    assert place.api.image(f"example.test/{absent}") is None
    assert place.engine.run("container", "inspect", absent, check=False).status
    assert place.engine.run("inspect", place.image, absent, check=False).status


def test_one_call_inspects_containers_and_images_in_order(place):
    made = place.create("box")
    described = json.loads(place.engine.run("inspect", made.name, place.image).stdout)
    assert [each["Id"] for each in described] == [made.id, made.image_id]


def test_a_container_reports_what_it_was_made_from_and_has_its_images_labels(place, tmp_path):
    mounts = [Mount("volume", place.volume("a"), "/a"), Mount("bind", str(tmp_path), '/b,"c"', read_only=True)]
    made = place.create("box", mounts=mounts, workdir="/a")
    assert (made.name, made.state, made.network, made.workdir) == (place.name("box"), "stopped", "none", "/a")
    assert (sorted(made.mounts), made.stop_time) == (sorted(mounts), 0)
    assert made.image_id == place.api.image(place.image).id and made.speaks_our_protocol
    assert made.labels[LABEL] == place.prefix and labels.IMAGE in made.labels


def test_a_name_is_given_out_once_and_a_rename_frees_it(place):
    first = place.create("box")
    with pytest.raises(StepFailed, match="in use"):
        place.create("box")
    place.api.rename(first.id, place.name("old"))
    assert place.create("box").id != first.id == place.api.container(place.name("old")).id


def test_each_start_is_another_run_and_a_pause_is_not(place):
    first = place.start("box")
    place.api.pause(first.id)
    assert place.api.container(first.id).state == "paused"
    place.api.unpause(first.id)
    assert place.api.container(first.id).run_id == first.run_id
    place.api.stop(first)
    assert place.api.container(first.id).state == "stopped"
    place.api.start(first.id)
    assert place.api.container(first.id).run_id != first.run_id


def test_a_command_runs_only_in_a_container_that_runs(place):
    box = place.start("box")
    inside = place.engine.exec_as(place.engine.ids, box.id)
    assert Report.of(inside.call("converge.apply")) == ([], [], []) and work_in(box) == []
    place.api.stop(box)
    with pytest.raises(StepFailed, match="not running"):
        inside.call("converge.apply")


def test_a_container_cannot_join_one_that_is_stopped(place):
    with pytest.raises(StepFailed):
        place.start("box", processes_of=place.create("guard").id)


def test_containers_are_found_by_label_and_by_volume_also_when_stopped(place):
    volume = place.volume("a")
    one, other = place.create("one", mounts=[Mount("volume", volume, "/a")]), place.create("two", labels={LABEL: "x"})
    assert [each.id for each in place.api.containers(label=f"{LABEL}={place.prefix}")] == [one.id]
    assert {one.id, other.id} <= {each.id for each in place.api.containers(label=LABEL)}
    assert [each.id for each in place.api.containers(volume=volume)] == [one.id]


def test_a_volume_stays_while_a_container_has_it_and_only_an_anonymous_one_goes_with_that(place):
    named, implied = place.volume("a"), place.name("implied")
    mounts = [Mount("volume", named, "/a"), Mount("volume", implied, "/b"), Mount("volume", "", "/c")]
    box = place.create("box", mounts=mounts)
    anonymous = next(each.source for each in box.mounts if each.target == "/c")
    with pytest.raises(StepFailed, match="in use"):
        place.api.remove_volume(named)
    place.api.remove_container(box.id, with_anonymous_volumes=True)
    assert [place.api.volume(name) is not None for name in (named, implied, anonymous)] == [True, True, False]
    assert (place.api.volume(named).labels, place.api.volume(implied).labels) == ({LABEL: place.prefix}, {})


def test_a_helper_works_on_the_files_of_its_volume(place):
    helper = Helper(place.engine, place.image, place.volume("home"))
    assert backup.with_files(helper.reading, [BOX_HOME]) == []
    helper.writing.run("sh", "-c", f"cat >{BOX_HOME}/file", stdin=b"kept")
    with helper.reading.stream("cat", f"{BOX_HOME}/file") as reader:
        assert reader.stdout.read() == b"kept"
    assert backup.with_files(helper.reading, [BOX_HOME]) == [BOX_HOME]
    with pytest.raises(StepFailed, match="No such file"):
        helper.reading.run("cat", f"{BOX_HOME}/absent")
