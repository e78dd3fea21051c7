"""Generated settings, records and manifests. The seed is fixed in conftest.py."""

import json
import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from pibox_entry.exact_json import same
from pibox_entry.identity import identity, source_of, switched_on, with_source
from pibox_entry.key_paths import ABSENT, leaves, value_at
from tests.support.homes import Home, image, snapshot
from tests.support.packages import simple, tool
from tests.support.project import write_files

NAMES = st.sampled_from(["a", "b", "c"])
SCALARS = st.sampled_from([True, False, 0, 1, 1.5, 10**25, "", "é", [], [1, {"x": 2}]])
KEYS = st.sampled_from(["x", "y", "x.y", "a"])
DEFAULTS = st.dictionaries(KEYS, st.recursive(SCALARS, lambda inner: st.dictionaries(KEYS, inner), max_leaves=4))
FILTERS = st.dictionaries(st.sampled_from(["extensions", "skills"]), st.sampled_from([[], ["one"]]))
FORMS = ["npm:{}", "npm:{}@1", "git:example.com/o/{}", "OPT/{}", "OPT/{}/", "../../../opt/{}", "/gone/{}", "npm:x{}"]
SOURCES = st.builds(str.format, st.sampled_from(FORMS), NAMES)
ENTRIES = st.lists(st.one_of(SOURCES, st.builds(lambda s, f: {"source": s, **f}, SOURCES, FILTERS)), max_size=4)
IMAGES = st.tuples(
    st.dictionaries(NAMES, st.one_of(FILTERS, st.just("link"))), DEFAULTS, st.sampled_from([None, "1", "2"])
)
RECORDS = st.sampled_from(["kept"] * 4 + ["missing", "cut short", "newer"])


def manifest(home, described):
    packages, settings, text = described
    vendored = [
        home.vendor(name, simple(name, tool(name), folder=""), repository=f"example.com/o/{name}", **how)
        for name, kind in packages.items()
        for how in [{"link": True} if kind == "link" else {"filters": kind}]
    ]
    return image(*vendored, settings=settings, files={"notes": home.default(text)} if text else {})


def spoil(home, fate):
    whole = home.record.read_text()
    if fate == "missing":
        home.record.unlink()
    elif fate != "kept":
        home.record.write_text(whole[:20] if fate == "cut short" else whole.replace('"format": 1', '"format": 9'))


@given(DEFAULTS, ENTRIES, st.sets(NAMES), st.lists(st.tuples(IMAGES, RECORDS), min_size=1, max_size=3))
def test_any_history_of_images_on_any_volume(own_settings, own_entries, own_files, history):
    with tempfile.TemporaryDirectory() as folder:
        home = Home(Path(folder))
        own_entries = json.loads(json.dumps(own_entries).replace("OPT", str(home.opt)))
        home.write({**own_settings, "packages": own_entries})
        write_files(home.agent, {f"extensions/{name}.ts": "the user's" for name in own_files})
        files = snapshot(home.agent / "extensions")

        for described, fate in history:
            wanted = manifest(home, described)
            home.converge(wanted)  # which asserts that a second plan is empty
            settings = home.read()
            assert_each_is_registered_once(home, wanted, settings["packages"], own_entries)
            assert_nothing_is_lost(settings, own_settings, own_entries)
            assert files.items() <= snapshot(home.agent / "extensions").items()
            spoil(home, fate)

        home.converge(image())
        settings = home.read()
        assert_nothing_is_lost(settings, own_settings, own_entries)
        assert "pibox-off" not in json.dumps(settings)
        if all(fate == "kept" for _, fate in history):  # then all of ours has gone, too
            assert list(map(source_of, settings["packages"])) == list(map(source_of, own_entries))
            assert "extensions" not in settings and not (home.folder / "notes").exists()
            assert snapshot(home.agent / "extensions") == files


def assert_each_is_registered_once(home, wanted, entries, own_entries):
    def count(among, path):
        return sum(identity(source_of(entry), home.places) == ("local", path) for entry in among)

    for package in (package for package in wanted.packages if not package.link):
        assert count(entries, package.path) == max(1, count(own_entries, package.path))


def assert_nothing_is_lost(settings, own_settings, own_entries):
    for path, value in leaves(own_settings):
        found = value_at(settings, path)
        assert same(found, value) or (value == {} and (found is ABSENT or isinstance(found, dict)))
    assert [key for key in settings if key in own_settings] == [key for key in own_settings if key in settings]
    for own, stored in zip(own_entries, settings["packages"][: len(own_entries)], strict=True):
        entry = with_source(stored, switched_on(source_of(stored)))
        assert source_of(entry) == source_of(own)
        if isinstance(own, dict) and "/opt/" not in own["source"]:  # an entry for a vendored path shares its filters
            assert entry == own
