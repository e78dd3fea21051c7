"""How [tools] are pinned. conda-forge is a table here, and tests/engine/test_tools.py uses the real one."""

import json
from fnmatch import fnmatch
from pathlib import Path

import pytest

from pibox.core.errors import StepFailed
from pibox.project.lock.tools import nearest_versions
from pibox.system import conda
from tests.support.project import write_files


@pytest.fixture
def forge(monkeypatch):
    """The versions of each tool on each platform, in ascending order."""
    table = {"linux-64": {"go": ["1.24.1", "1.25.1"], "uv": ["0.9.0"]}, "linux-aarch64": {"go": ["1.25.1"]}}

    def answer(name, platform, versions, more):
        known = table[platform].get(name, [])
        for wanted in versions:
            if found := [each for each in known if fnmatch(each, wanted.removeprefix("=="))]:
                return {"version": found[-1], "packages": {f"{platform}/{name}-{found[-1]}-0.conda": "a" * 64}}
        return {"failure": "", "known": known, "near": ["go"]}

    monkeypatch.setattr(conda, "solve", lambda requests: [answer(**each) for each in requests])
    return table


def pinned(project):
    tools = json.loads(project.lock.read_text()).get("tools", {})
    return {name: {where: each["version"] for where, each in pin["platforms"].items()} for name, pin in tools.items()}


@pytest.fixture
def on_arm(monkeypatch):
    from pibox.image import node

    return lambda: monkeypatch.setitem(node.PLATFORMS, "amd64", "linux-aarch64")


def test_a_pin_stays_until_it_is_moved(fake, forge):
    fake.configure('[tools]\ngo = "1.25"\nuv = "*"').pibox("up")
    forge["linux-64"] = {"go": ["1.25.1", "1.25.2", "1.26.0"], "uv": ["0.9.0", "1.0.0"]}
    assert not fake.json("lock")["changed"]
    assert fake.json("upgrade", "--check", "--package", "go")["changed"] == ["tools.go"]
    assert "~ tools.go 1.25.1 -> 1.25.2" in fake.pibox("lock", "--package", "go").stdout
    assert pinned(fake) == {"go": {"linux-64": "1.25.2"}, "uv": {"linux-64": "0.9.0"}}
    assert fake.json("status")["stale"]
    fake.configure("").pibox("lock")
    assert json.loads(fake.lock.read_text())["format"] == 1, "an older pibox can read it again"


def test_a_second_platform_gets_the_same_version_and_both_move_together(fake, forge, on_arm):
    fake.configure('[tools]\ngo = "1.25"').pibox("lock")
    forge["linux-aarch64"]["go"].append("1.25.2")
    on_arm()
    assert "tools.go on linux-aarch64" in fake.pibox("up", "--locked", status=1).stderr
    fake.pibox("up")
    assert pinned(fake) == {"go": {"linux-64": "1.25.1", "linux-aarch64": "1.25.1"}}
    forge["linux-64"]["go"].append("1.25.2")
    fake.pibox("lock", "--package", "tools.go")
    assert set(pinned(fake)["go"].values()) == {"1.25.2"}
    forge["linux-aarch64"]["go"].append("1.26.0")
    assert "no version 1.26 of go for linux-64" in fake.configure('[tools]\ngo = "1.26"').pibox("lock").stderr
    assert pinned(fake) == {"go": {"linux-aarch64": "1.26.0"}}


def test_your_own_tools_stay_out_of_the_teams_lock(fake, forge):
    fake.configure('[tools]\ngo = "1.25"').local('[tools]\ngo = "1.24"\nuv = "*"')
    assert {each["name"]: each["version"] for each in fake.json("lock")["tools"]} == {"go": "1.24.1", "uv": "0.9.0"}
    fake.pibox("up", "--locked")
    assert pinned(fake) == {"go": {"linux-64": "1.25.1"}}


@pytest.mark.parametrize(
    ("line", "said"),
    [('goo = "*"', "Did you mean go?"), ('node = "22"', "Did you mean nodejs?"), ('go = "1.23"', "are 1.24.1, 1.25.1")],
)
def test_an_unknown_tool_or_version_names_the_nearest(fake, forge, line, said):
    before = fake.lock.read_bytes()
    error = fake.configure(f"[tools]\n{line}").json("up", status=1)["error"]
    assert error["code"] == "unknown-tool" and said in error["hint"] and fake.lock.read_bytes() == before


def test_the_nearest_versions_are_compared_as_numbers():
    known = ["3.8.20", "3.9.1", "3.10.0", "3.12.1", "3.13.0", "3.14.0"]
    assert nearest_versions("3.11", known) == ["3.9.1", "3.10.0", "3.12.1", "3.13.0"]
    assert nearest_versions(">=4,<5", known) == ["3.13.0", "3.14.0"]


@pytest.mark.parametrize(
    "file", ["../../x.conda", "linux-64/a.conda\nhttps://example.com/b.conda", "linux-64/a#b.conda"]
)
def test_a_lock_cannot_name_a_file_outside_the_channel(fake, forge, file):
    fake.configure('[tools]\ngo = "1.25"').pibox("lock")
    fake.lock.write_text(fake.lock.read_text().replace('"linux-64/go-1.25.1-0.conda"', json.dumps(file)))
    assert fake.json("up", status=2)["error"]["code"] == "lock"


def test_a_confined_project_approves_its_tools_their_pins_and_the_images_of_services(fake, forge):
    config = '[box]\nhide = [".env"]\n[tools]\ngo = "1.25"\n'
    fake.configure(config).pibox("trust", "up", "up")
    write_files(fake.root, {"pibox.lock": fake.lock.read_text().replace("a" * 64, "c" * 64)})
    assert "tools.go in pibox.lock" in fake.pibox("up", status=2).stderr
    said = fake.configure(f'{config}uv = "*"\n[services.db]\nimage = "db"').pibox("up", status=2).stderr
    assert "+ tools.uv" in said and "+ services.db.image" in said
    fake.pibox("status")


def test_a_mirror_with_a_login_is_refused_without_repeating_it(fake):
    mirror = {conda.MIRROR: "https://ann:hunter2@mirror.test/conda-forge"}
    said = fake.configure('[tools]\ngo = "*"').pibox("lock", status=2, env=mirror).stderr
    assert "must have no login" in said and "hunter2" not in said


def test_an_old_download_is_used_if_it_cannot_be_fetched_again(project, monkeypatch):
    def fetch(*given):
        if not answers:
            raise StepFailed("conda-forge", "There is no network.")
        Path(given[2]).write_text(answers.pop())

    monkeypatch.setattr(conda, "_run", fetch)
    answers = []
    with pytest.raises(StepFailed, match="no network"):
        conda.archive("restic", "linux-64", "", "restic")
    answers.append("old")
    conda.archive("restic", "linux-64", "", "restic")
    assert conda.archive("restic", "linux-64", "", "restic", fresh_for=-1).read_text() == "old"
