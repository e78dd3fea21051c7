"""Another copy of a vendored package is switched off, and comes back."""

import json

import pytest

from pibox_entry.identity import identity
from pibox_entry.places import Places
from tests.support.entry_forms import HOME, IDENTITIES
from tests.support.homes import image, snapshot
from tests.support.packages import extension, simple, tool
from tests.support.project import write_files

FOO = simple("@me/foo", tool("foo"), folder="", repository={"url": "git+https://github.com/me/foo.git"})
OLDER = simple("@me/foo", tool("foo", '"older"'), folder="")


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


@pytest.mark.parametrize(("form", "expected"), IDENTITIES.items())
def test_identity(form, expected):
    assert ":".join(identity(form, Places(HOME, f"{HOME}/.pi/agent"))) == expected


@pytest.mark.parametrize(
    ("source", "files"),
    [
        ("npm:@me/foo@1.0.0", {}),
        ("npm:@me/foo", under("npm/node_modules/@me/foo", OLDER)),
        ("git:github.com/me/foo@v1", {}),
        ("https://example.com/mirror/foo.git", {}),
        ("https://example.com/a/fork", under("git/example.com/a/fork", OLDER)),
        ("../../src/anything", under("../../src/anything", OLDER)),
        ("~/foo.ts", {"../../foo.ts": OLDER["index.ts"]}),
    ],
)
def test_an_entry_is_switched_off_and_comes_back(home, source, files):
    foo = home.vendor("foo", FOO, repository="example.com/mirror/foo")
    write_files(home.agent, files)
    theirs = {"packages": [{"source": source, "skills": ["a"], "unknown": 1}, "npm:other"]}
    home.write(theirs)
    report = home.converge(image(foo))
    off = {"source": f"pibox-off({source})", "skills": ["a"], "unknown": 1}
    assert home.read()["packages"] == [off, "npm:other", {"source": foo.path, "skills": ["a"]}]
    assert any(source in note and foo.path in note for note in report.notes)
    assert json.loads(home.record.read_text())["copies"] == {source: "foo"}
    assert home.converge(image(foo)).notes == [], "it is said once"
    home.converge(image())
    assert home.read() == theirs
    assert all((home.agent / name).exists() for name in files)


@pytest.mark.parametrize(
    ("files", "setting", "override"),
    [
        (under("extensions/any", OLDER), [], "-extensions/any/index.ts"),
        ({"extensions/foo/index.ts": OLDER["index.ts"]}, [], "-extensions/foo/index.ts"),
        ({"extensions/foo.ts": OLDER["index.ts"]}, ["-builtin:mcp"], "-extensions/foo.ts"),
        ({"extensions/renamed.ts": FOO["index.ts"]}, [], "-extensions/renamed.ts"),
        (under("mine/x", OLDER), ["mine/x"], "-mine/x/index.ts"),
    ],
)
def test_a_file_is_switched_off_and_comes_back(home, files, setting, override):
    foo = home.vendor("foo", FOO)
    write_files(home.agent, files)
    home.write({"extensions": setting} if setting else {})
    before = snapshot(home.agent / "extensions")
    home.converge(image(foo))
    assert home.read()["extensions"] == [*setting, override]
    home.converge(image())
    assert home.read().get("extensions", []) == setting
    assert snapshot(home.agent / "extensions") == before


def test_what_only_looks_like_a_copy_is_left_alone(home):
    foo = home.vendor("foo", FOO)
    other = simple("another", tool("bar"), folder="")
    write_files(home.agent, under("extensions/foo", other) | {"extensions/bar/index.ts": extension(tool("bar"))})
    write_files(home.folder, under("foo", other))
    (home.folder / "link").symlink_to(foo.path)
    theirs = ["npm:foo", "git:github.com/you/foo", "~/foo", "~/link"]
    home.write({"packages": theirs})
    assert home.converge(image(foo)).notes == []
    assert home.read() == {"packages": [*theirs, foo.path]}


def test_an_override_does_not_pin_the_default_beside_it(home):
    foo = home.vendor("foo", FOO)
    write_files(home.agent, {"extensions/foo.ts": OLDER["index.ts"]})
    home.converge(image(foo, settings={"extensions": ["-builtin:a"], "z": 1}))
    home.converge(image(foo, settings={"extensions": ["-builtin:b"], "z": 1}))
    assert list(home.read().items())[:2] == [("extensions", ["-builtin:b", "-extensions/foo.ts"]), ("z", 1)]


def test_a_user_who_switches_the_vendored_one_off_keeps_their_own(home):
    foo = home.vendor("foo", FOO)
    home.converge(image(foo))
    home.write({"packages": [{"source": foo.path, "autoload": False}, "npm:@me/foo"]})
    assert home.converge(image(foo)).changes == []


def test_a_copy_kept_off_does_not_switch_the_vendored_one_off(home):
    foo = home.vendor("foo", FOO)
    home.write({"packages": [foo.path, {"source": "npm:@me/foo", "extensions": []}]})
    home.converge(image(foo))
    assert home.read()["packages"][0] == foo.path


def test_an_entry_comes_back_without_the_record(home):
    home.write({"packages": ["npm:@me/foo"]})
    home.converge(image(home.vendor("foo", FOO)))
    home.record.unlink()
    home.converge(image())
    assert home.read()["packages"][0] == "npm:@me/foo"
