import re

from tests.support.packages import declare, extension, tool
from tests.support.project import AGENT, SETTINGS, docker, package
from tests.support.servers import Repository


def release(**tools):
    return {f"extensions/{name}.ts": extension(body) for name, body in {"todo": tool("todo"), **tools}.items()}


def test_an_upgrade_switches_only_after_it_passed_on_a_copy(project, tmp_path):
    remote = Repository(tmp_path / "remote")
    remote.commit(release(main=tool("old_tool")))
    project.configure(declare("tools", "link = true", source=remote.url)).pibox("trust", "up")
    project.sh(f"cd {AGENT}/extensions; mv todo.ts todo.ts.off; mkdir ~/dotfiles; echo {{}} >~/dotfiles/settings.json")
    project.sh(f"ln -s ~/dotfiles/settings.json {SETTINGS}")
    project.put(f"{AGENT}/extensions/mine.ts", extension(tool("wanted_by_both", '"mine"')))
    only = ["--package", "tools"]
    assert project.json("upgrade", *only)["upgraded"] is False

    def state():
        volume = project.sh("find ~ -type f -print0 | sort -z | xargs -0 cksum; find ~ -type l")
        return project.json("status"), project.lock.read_bytes(), volume

    before = state()
    commit = remote.commit(release(main=tool("wanted_by_both")))
    assert f"-> at {commit[:10]}" in project.pibox("upgrade", "--check", *only).stdout
    done = project.pibox("upgrade", *only, status=1)
    assert "fails with your settings" in done.stderr and re.search(r'"wanted_by_both" conflicts with', done.stderr)
    assert "tools" in done.stderr and "mine.ts" in done.stderr
    assert docker("images", "--quiet", re.search(r"Building (pibox:\w+)", done.stderr)[1]) == ""
    assert state() == before

    remote.commit(release(main=tool("new_tool")))
    answer = project.json("upgrade", *only)
    assert answer["tools"] == {"added": ["new_tool"], "removed": ["old_tool"]}
    assert answer["container"]["id"] != before[0]["container"]["id"] and not answer["stale"]
    assert "no longer provides the tool old_tool" in project.pibox("verify", status=1).stdout
    project.pibox("lock", "--accept-lost-tools")
    assert package(project.json("verify"), "tools")["tools"] == ["new_tool"], "todo is still off"
    project.pibox("up", "--locked")


def test_check_names_what_the_config_holds_back(project):
    project.configure(declare("pi-subagents", source="npm:pi-subagents@0.67.0")).pibox("lock")
    lock = project.lock.read_bytes()
    answer = project.json("upgrade", "--check", "--package", "pi-subagents")
    assert list(answer["held_back"]) == ["pi-subagents"] and answer["upgraded"] is False
    assert project.lock.read_bytes() == lock
