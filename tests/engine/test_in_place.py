"""`add`, and a change of defaults, reach a box in which pi is open."""

import pytest

from tests.support.packages import command, simple, tool
from tests.support.project import AGENT, docker, findings, tools_of, write_files
from tests.support.sealed import inside
from tests.support.terminal import Terminal


def started(box):
    return docker("inspect", "--format={{.Id}} {{.State.StartedAt}}", box.container)


@pytest.mark.journey
def test_an_open_pi_gets_a_package_with_reload(repository):
    write_files(repository.root, simple("late", tool("late") + command("came-late")))
    repository.pibox("up", "--box", "other")
    with Terminal(repository, "pi") as pi:
        pi.expect("[Extensions]")
        before = started(repository)
        repository.pibox("remove", "hooks")
        assert repository.json("add", "./late")["in_running_box"]
        assert "/opt/hooks" not in repository.settings()["packages"]
        pi.type("/reload\r")
        pi.expect("Reloaded")
        pi.type("/came-l")
        pi.expect("came-late")
        assert "out of date" not in repository.pibox("setup").stderr and "late" in tools_of(repository)
        repository.pibox("up", "--box", "third")
        assert "late" in tools_of(repository, "--box", "other") and "late" in tools_of(repository, "--box", "third")
        assert started(repository) == before and "- late " in repository.sh(f"cat {AGENT}/skills/pibox/SKILL.md")

        write_files(repository.root, {"late/new.ts": "", **simple("later", tool("later"))})
        assert not repository.json("add", "./later")["in_running_box"], "pi would get other files of a loaded package"
    repository.pibox("recreate")
    assert "late" in tools_of(repository)


def test_a_busy_sealed_box_gets_programs_and_still_has_no_root_and_no_network(to_seal):
    to_seal.local("[seal]").pibox("up")
    write_files(to_seal.root, simple("draft", tool("draft")))
    before = started(to_seal)
    with to_seal.busy():
        for addition in (["apt:sqlite3"], ["tool:go-shfmt"], ["./draft", "--dev"]):
            assert to_seal.json("add", *addition)["in_running_box"]
        assert inside(to_seal, "sqlite3 :memory: 'select 6 * 7' && echo 'a;b' | shfmt").split() == ["42", "a", "b"]
        assert "draft" in tools_of(to_seal) and not findings(to_seal.json("verify"), "warn")
        assert "This box is sealed" in to_seal.sh(f"cat {AGENT}/skills/pibox/SKILL.md")
        assert inside(to_seal, "ls /sys/class/net; ! command -v sudo") == "lo"

        config = (to_seal.root / "pibox.toml").read_text()
        assert "no-such-package-here" in to_seal.pibox("add", "apt:no-such-package-here", status=1).stderr
        assert (to_seal.root / "pibox.toml").read_text() == config and started(to_seal) == before
    to_seal.pibox("recreate")
    assert inside(to_seal, "command -v sqlite3 shfmt").count("/") > 2


def test_a_new_default_needs_no_image_unless_it_could_change_what_loads(box):
    before = started(box)
    write_files(box.root, {"agent/AGENTS.md": "Be long.\n", "pibox.local.toml": '[settings]\ntheme = "dark"\n'})
    assert "Building" not in box.pibox("up").stderr and started(box) == before
    assert (box.settings()["theme"], box.sh(f"cat {AGENT}/AGENTS.md")) == ("dark", "Be long.")
    assert not box.json("status")["stale"] and not findings(box.json("verify"), "warn")

    write_files(box.root, {"agent/AGENTS.md": "Be brief.\n", "pibox.local.toml": ""})
    box.pibox("up")
    assert box.settings()["theme"] == "light" and started(box) == before

    files = '[files]\n".pi/agent/extensions/broken.ts" = "broken.ts"\n'
    write_files(box.root, {"broken.ts": "throw new Error('at import');", "pibox.local.toml": files})
    assert box.json("up", status=1)["error"]["code"] == "probe-failed"
