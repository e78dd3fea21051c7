"""The lock remembers the tools of each package. Here pi's answer is a table."""

import json

import pytest

from pibox.image import build
from pibox.verify.runner import VerifyReport
from tests.support.packages import declare

CONFIG = declare("kit", source="npm:kit")


@pytest.fixture
def loads(fake, monkeypatch):
    """What pi loads from each package. `probes` counts how often it is asked."""
    tools, fake.probes = {"kit": ["a", "b"], "mine": ["c"]}, 0

    def answer(_subject, project, *_, **__):
        fake.probes += 1
        return VerifyReport([], [{"name": name, "tools": tools[name]} for name in project.config.packages], [], [])

    monkeypatch.setattr(build, "verify", answer)
    return tools


def remembered(project):
    return json.loads(project.lock.read_text()).get("provided")


def test_a_lost_tool_is_remembered_until_it_is_back_or_accepted(fake, loads):
    fake.configure(CONFIG).pibox("up", "recreate")
    assert remembered(fake) == {"kit": {"tools": ["a", "b"]}} and fake.probes == 1
    for version, tools, lost in (("2", ["a"], ["b"]), ("3", ["new"], ["a", "b"]), ("4", ["a", "new"], ["b"])):
        loads["kit"], fake.engine.newest_version = tools, f"{version}.0.0"
        said = fake.configure(declare("kit", source=f"npm:kit@{version}")).pibox("up").stderr
        assert f"{', '.join(lost)}. If you expected that, run: pibox lock --accept-lost-tools" in said
        assert remembered(fake) == {"kit": {"tools": tools, "lost": lost}}
    assert "Accepted that kit no longer provides b." in fake.pibox("lock", "--accept-lost-tools").stdout
    assert remembered(fake) == {"kit": {"tools": ["a", "new"]}}
    fake.pibox("remove", "kit")
    assert remembered(fake) is None


def test_a_new_filter_is_no_loss(fake, loads):
    fake.configure(CONFIG).pibox("up")
    loads["kit"] = []
    assert "no longer" not in fake.configure(f"{CONFIG}extensions = []").pibox("up").stderr
    assert list(remembered(fake)["kit"]) == ["selection"]


def test_your_own_filters_and_packages_do_not_change_what_the_team_remembers(fake, loads):
    fake.configure(CONFIG).pibox("up")
    before, loads["kit"] = fake.lock.read_bytes(), ["a"]
    fake.local('[packages.kit]\nextensions = ["a.ts"]\n' + declare("mine", source="npm:mine")).pibox("up", "recreate")
    assert fake.lock.read_bytes() == before and fake.probes == 2


def test_a_lock_of_the_first_release_is_left_alone_with_locked_and_filled_in_without(fake, loads):
    fake.configure(CONFIG).pibox("lock")
    before = fake.lock.read_bytes()
    fake.pibox("up", "--locked", "down")
    assert fake.lock.read_bytes() == before and b'"format": 1' in before and fake.probes == 0
    fake.pibox("up")
    assert remembered(fake) == {"kit": {"tools": ["a", "b"]}}
