"""Converge on a real folder. Every case ends with a second run that plans nothing."""

import json
import os
import re
import threading
import time
from pathlib import Path

import pytest

from pibox_entry.converge import converge
from tests.support.homes import wants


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
    home.write({"packages": ["/opt/theirs", "/opt/c/"]})
    home.converge(wants("a", "b", "c", skills=[]))
    notes = home.converge(wants("b")).notes
    assert home.read()["packages"] == ["/opt/theirs", "/opt/c/", "/opt/b"]
    assert any("/opt/theirs, which does not exist" in note for note in notes)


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


def test_a_value_that_was_the_users_first_never_becomes_ours(home):
    home.write({"theme": "dark"})
    for default in ({"theme": "dark"}, {"theme": "light"}, {}):
        home.converge(wants(settings=default))
        assert home.read() == {"theme": "dark"}


def test_a_removed_file_starts_over_and_a_reset_takes_one_default_back(home):
    manifest = wants(settings={"a": {"b": 1, "c.d": 2}, "e": 3})
    home.converge(manifest)
    home.file.unlink()
    home.converge(manifest)
    assert home.read() == manifest.settings
    home.write({"a": "off", "e": 4})
    assert converge(manifest, home.places, reset=['a."c.d"']).changes == ["reset a.c.d to 2 (it was deleted)"]
    home.converge(wants(settings={"a": {"b": 5, "c.d": 6}, "e": 7}))
    assert home.read() == {"a": {"c.d": 6}, "e": 4}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'{\n  // mine\n  "a": 1\n}', "line 2, column 3: JSON has no comments"),
        (b'{\n  "a": 1,\n}', r"line (2, column 9|3, column 1)"),
        (b'{\n  "packages": [\n    "/opt/', "line 3, column 5"),
        (b"[]", "line 1, column 1: Expecting an object"),
        (b"null", "line 1, column 1"),
        (b"\n", "line 2, column 1"),
        (b'{"NaN": "NaN",\n "a": NaN}', "line 2, column 7: NaN is not JSON"),
        ('{"a": 1}'.encode("utf-16"), "line 1, column 1: Not UTF-8"),
        (b'{"packages": "/opt/a"}', '"packages" is not an array'),
        (b'{"a": ' + b"[" * 100_000, "nested too deeply"),
        (b" " * 16 * 2**20 + b"{}", "limit of 16 MiB"),
    ],
    ids=range(11),
)
def test_a_file_that_pi_cannot_use_is_never_rewritten(home, content, words):
    home.write(content)
    (problem,) = converge(wants("a"), home.places).problems
    assert re.search(words, problem) and str(home.file) in problem
    assert home.file.read_bytes() == content


def test_what_is_no_entry_is_kept_and_named(home):
    home.write({"packages": [None]})
    assert "packages[0] is null" in converge(wants("a"), home.places).problems[0]
    assert home.read()["packages"] == [None, "/opt/a"]


def test_a_byte_order_mark_goes_and_line_ends_stay(home):
    home.write(b'\xef\xbb\xbf{\r\n  "a": "x\\ny"\r\n}\r\n')
    home.converge(wants())
    assert home.file.read_bytes() == b'{\r\n  "a": "x\\ny"\r\n}\r\n'


def test_a_dotfiles_link_and_its_mode_survive(home, tmp_path):
    real = tmp_path / "settings-in-dotfiles"
    real.write_text('{"a": 1}')
    real.chmod(0o600)
    home.file.symlink_to(real)
    home.converge(wants("a"))
    assert home.file.is_symlink() and real.stat().st_mode & 0o777 == 0o600
    assert json.loads(real.read_text()) == {"a": 1, "packages": ["/opt/a"]}


@pytest.mark.parametrize("fault", ["missing", "cut short", "newer", "malformed"])
def test_without_a_readable_record_nothing_is_removed(home, fault):
    home.converge(wants("old", settings={"a": 1}))
    whole = home.record.read_text()
    home.record.unlink()
    broken = {
        "cut short": whole[:40],
        "newer": whole.replace('"format": 1', '"format": 2'),
        "malformed": '{"format": 1}',
    }
    if fault in broken:
        home.record.write_text(broken[fault])
    notes = home.converge(wants("new")).notes
    assert home.read() == {"a": 1, "packages": ["/opt/old", "/opt/new"]}
    assert any("removes nothing" in note for note in notes) == (fault != "missing")
    assert fault != "newer" or home.record.read_text() == broken[fault]
