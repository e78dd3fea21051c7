import re

from tests.support.packages import declare, extension, hook, simple, tool
from tests.support.project import AGENT, SETTINGS, docker, findings, package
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
    assert "tools" in done.stderr and "mine.ts" in done.stderr and "upgrade --keep-going" in done.stderr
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


def test_a_new_fault_in_a_turn_is_held_back_and_the_rest_can_be_undone(project, tmp_path):
    good, bad = Repository(tmp_path / "good"), Repository(tmp_path / "bad")
    needy = hook("agent_start", "throw new Error('no key')")
    good.commit(simple("good", tool("a") + needy, folder=""))
    bad.commit(simple("bad", tool("b"), folder=""))
    project.configure(declare("good", source=good.url) + declare("bad", source=bad.url)).pibox("trust", "up")
    lock, only = project.lock.read_bytes(), ["--package", "good", "--package", "bad"]

    files = simple("good", tool("a") + tool("c") + needy + hook("turn_end", ""), folder="", version="1.1.0")
    good.commit(files | {"CHANGELOG.md": "# Changes\n## 1.1.0\n- Adds c.\n## 1.0.0\n- First.\n"})
    bad.commit(simple("bad", tool("b") + hook("before_agent_start", "null.x"), folder="", version="2.0.0"))
    answer = project.json("upgrade", "--keep-going", *only)
    assert answer["changed"] == ["good"] and list(answer["failed"]) == ["bad"]
    assert "before_agent_start hook threw TypeError" in answer["failed"]["bad"]["reason"]
    news = answer["news"]["good"]
    assert (news["tools"], news["hooks"], news["changelog"]) == (["c"], ["turn_end"], "## 1.1.0\n- Adds c.")
    assert news["cost"]["after"]["prompt_tokens"] > news["cost"]["before"]["prompt_tokens"]
    assert list(findings(project.json("verify", "--turn", status=1), "fail")) == [("pi.turn", "good")]

    assert project.json("upgrade", "--undo")["changed"] == ["good"]
    assert project.lock.read_bytes() == lock and package(project.json("verify"), "good")["tools"] == ["a"]


def test_the_filter_that_is_printed_for_a_conflict_resolves_it(project):
    files = {"two/extensions/same.ts": extension(tool("same")), "two/extensions/own.ts": extension(tool("own"))}
    project.configure(config := declare("two") + declare("one"), files | simple("one", tool("same")))
    said = project.pibox("build", status=1).stderr
    line = re.search(r"set under \[packages\.two\]: (.*)", said)[1]
    answer = project.configure(config.replace(declare("two"), declare("two", line))).json("setup")
    assert (package(answer, "one")["tools"], package(answer, "two")["tools"]) == (["same"], ["own"])


def test_check_names_what_the_config_holds_back(project):
    project.configure(declare("pi-subagents", source="npm:pi-subagents@0.67.0")).pibox("lock")
    lock = project.lock.read_bytes()
    answer = project.json("upgrade", "--check", "--package", "pi-subagents")
    assert list(answer["held_back"]) == ["pi-subagents"] and answer["upgraded"] is False
    assert project.lock.read_bytes() == lock
