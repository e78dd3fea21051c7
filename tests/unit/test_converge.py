"""Converge on a real folder. Every case ends with a second run that plans nothing."""

import json
import os
import threading
import time
from pathlib import Path

import pytest

from pibox_entry.converge import converge
from pibox_entry.manifest import Manifest, Package
from pibox_entry.places import Places


def wants(*names, settings=None, **filters):
    return Manifest("1.10.0", [Package(name, f"/opt/{name}", filters, "pin") for name in names], settings or {})


class Home:
    def __init__(self, folder):
        self.places = Places(str(folder), f"{folder}/.pi/agent")
        self.file, self.record = Path(self.places.settings), Path(self.places.record)
        self.file.parent.mkdir(parents=True)

    def write(self, settings):
        self.file.write_bytes(settings if isinstance(settings, bytes) else json.dumps(settings).encode())

    def read(self):
        return json.loads(self.file.read_bytes())

    def converge(self, manifest):
        report = converge(manifest, self.places)
        assert report.problems == []
        before = self.file.exists() and self.file.read_bytes()
        assert converge(manifest, self.places).changes == []
        assert before == (self.file.exists() and self.file.read_bytes())
        return report


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path)


def test_a_fresh_home(home):
    manifest = wants("a", "b", settings={"theme": "dark", "x": {"y": [1]}})
    assert converge(manifest, home.places, dry_run=True).changes == home.converge(manifest).changes
    assert home.read() == {"theme": "dark", "x": {"y": [1]}, "packages": ["/opt/a", "/opt/b"]}
    assert sorted(os.listdir(home.places.agent)) == ["pibox", "settings.json"]


def test_a_dry_run_writes_nothing(home):
    assert converge(wants("a"), home.places, dry_run=True).changes == ["register /opt/a"]
    assert os.listdir(home.places.agent) == []


def test_a_name_elsewhere_in_the_file_is_no_registration(home):
    home.write({"a": {"note": "/opt/a"}, "packages": ["/elsewhere/a", "/opt/ab"]})
    home.converge(wants("a"))
    assert home.read()["packages"] == ["/elsewhere/a", "/opt/ab", "/opt/a"]


@pytest.mark.parametrize("entry", ["/opt/a/", " /opt//a ", "file:///opt/a", "../" * 20 + "opt/a", {"source": "/opt/a"}])
def test_another_spelling_is_not_registered_again(home, entry):
    home.write({"packages": [entry]})
    assert home.converge(wants("a")).changes == []


def test_our_entry_goes_with_its_package_and_theirs_stays(home):
    home.write({"packages": ["/opt/theirs"]})
    home.converge(wants("a", "b"))
    home.converge(wants("b"))
    assert home.read()["packages"] == ["/opt/theirs", "/opt/b"]


def test_filters_move_with_the_image_until_the_user_edits_them(home):
    home.converge(wants("a", "b", skills=[]))
    home.write({"packages": [{"source": "/opt/a", "skills": ["mine"]}, home.read()["packages"][1]]})
    home.converge(wants("a", "b"))
    assert home.read()["packages"] == [{"source": "/opt/a", "skills": ["mine"]}, "/opt/b"]


@pytest.mark.parametrize(
    ("last", "disk", "wanted", "outcome"),
    [
        ({"a": 1}, {"a": 1}, {"a": 2}, {"a": 2}),
        ({"a": 1}, {"a": 1.0}, {"a": 2}, {"a": 2}),
        ({"a": 1}, {"a": True}, {"a": 2}, {"a": True}),
        ({"a": 1}, {"a": 3}, {"a": 2}, {"a": 3}),
        ({"a": 1}, {}, {"a": 2}, {}),
        ({"a": 1}, {"a": 1}, {}, {}),
        ({"a": 1}, {"a": 3}, {}, {"a": 3}),
        ({}, {"a": None}, {"a": 2}, {"a": None}),
        ({"a": [1]}, {"a": [1, 3]}, {"a": [2]}, {"a": [1, 3]}),
        ({"a": {"b": 1}}, {"a": {"b": 1, "c": 3}}, {"a": {"b": 2, "d": 2}}, {"a": {"b": 2, "c": 3, "d": 2}}),
        ({"a": {"b": 1}}, {"a": "off"}, {"a": {"b": 2}}, {"a": "off"}),
        ({"a": {"b": 1}}, {}, {"a": {"b": 2}}, {}),
        ({"a": {"b": 1}}, {"a": {"b": 1}}, {}, {}),
        ({"a": 1}, {"a": 1}, {"a": {"b": 2}}, {"a": {"b": 2}}),
        ({"a": {"b": 1}}, {"a": {"b": 1}}, {"a": 2}, {"a": 2}),
        ({}, {}, {"a": {}}, {"a": {}}),
    ],
)
def test_a_default_moves_until_the_user_edits_or_deletes_it(home, last, disk, wanted, outcome):
    home.converge(wants(settings=last))
    home.write(disk)
    home.converge(wants(settings=wanted))
    assert json.dumps(home.read()) == json.dumps(outcome)


def test_order_numbers_and_text_survive(home):
    body = '  "z": 12345678901234567890123,\n  "a": [\n    1.0,\n    1e400\n  ],\n  "é": "\\ud800 ☃"'
    home.write(f"{{\n{body}\n}}".encode())
    home.converge(wants("a"))
    assert home.file.read_text() == f'{{\n{body},\n  "packages": [\n    "/opt/a"\n  ]\n}}\n'


def test_it_waits_for_pis_lock_and_keeps_what_pi_wrote(home):
    lock = Path(f"{home.file}.lock")
    lock.mkdir()
    start = threading.Thread(target=converge, args=(wants("a"), home.places))
    start.start()
    time.sleep(0.2)
    assert not home.file.exists()
    home.write({"written": "by pi"})
    lock.rmdir()
    start.join()
    assert home.read() == {"written": "by pi", "packages": ["/opt/a"]}


def test_a_stale_lock_is_cleared_and_a_lock_file_is_named(home):
    lock = Path(f"{home.file}.lock")
    lock.mkdir()
    os.utime(lock, (0, 0))
    home.converge(wants("a"))
    lock.touch()
    assert "not an empty folder" in converge(wants("a"), home.places).problems[0]
