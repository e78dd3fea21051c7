"""`setup --from` with real pi, and a default model that has no key."""

import json
import re
import shutil
import tomllib

from tests.support.homes import snapshot
from tests.support.packages import extension, hook, simple, skill, tool
from tests.support.project import AGENT, docker, findings, package, write_files
from tests.support.terminal import Terminal

KEY = "literal-key-0f-my-own"
STORE = ".agent/agent-handoff/-project/main"
# As pi-handoff does, it begins its store at each start of pi.
BEGINS_A_STORE = f"""
    const store = `${{process.env.HOME}}/{STORE}`;
    fs.mkdirSync(store, {{ recursive: true }});
    if (!fs.existsSync(`${{store}}/handoff.md`)) fs.writeFileSync(`${{store}}/handoff.md`, "# Current Goal\\n");
"""
OWN_MODEL = {"baseUrl": "http://127.0.0.1:1/v1", "api": "openai-completions", "apiKey": KEY, "models": [{"id": "m"}]}
OLD = {
    ".pi/agent/settings.json": {
        "lastChangelogVersion": "1.10.0",
        "defaultProvider": "anthropic",
        "defaultModel": "claude",
        "skills": ["~/elsewhere"],
        "packages": ["npm:pi-aliases", {"source": "npm:pibox-test-off", "autoload": False}, "/gone"],
    },
    ".pi/agent/models.json": {"providers": {"own": OWN_MODEL}},
    ".pi/agent/AGENTS.md": "Be brief.\n",
    ".pi/agent/extensions/handoff.ts": extension(tool("handoff") + BEGINS_A_STORE, 'import fs from "node:fs";'),
    "kit/extensions/todo.ts": extension(tool("todo", "answer"), 'import { answer } from "../answer.ts";'),
    "kit/answer.ts": 'export const answer = "42";',
    "elsewhere/far/SKILL.md": skill("far"),
    f"{STORE}/handoff.md": "# Current Goal\nMonths of work.\n",
    **simple("pi-aliases", "", folder=".pi/agent/npm/node_modules/pi-aliases/", version="1.0.7"),
}


def without_keys(project):
    project.env = {name: value for name, value in project.env.items() if not re.search("_(KEY|TOKEN)$|^AWS_", name)}


def test_one_command_moves_in_and_the_old_folder_can_go(project, projects):
    without_keys(project)
    project.configure("").pibox("lock")
    write_files(project.home, OLD)
    (project.home / ".pi/agent/extensions/todo.ts").symlink_to(project.home / "kit/extensions/todo.ts")
    old = snapshot(project.home / ".pi")

    with Terminal(project, "setup", "--from", "~/.pi", env={"ANTHROPIC_API_KEY": "sk-ant-mine"}) as terminal:
        terminal.expect("needs ANTHROPIC_API_KEY. Pass it", seconds=800)
        terminal.type("y\n")
        terminal.expect("tools that pi loads from the old set-up", seconds=400)
        assert terminal.status() == 0
    assert snapshot(project.home / ".pi") == old
    personal = tomllib.loads((project.home / ".config/pibox/pibox.toml").read_text())
    assert {name: each["expect"] for name, each in personal["packages"].items()} == {
        "pi-aliases": {"commands": ["clear", "exit"]},
        "handoff": {"tools": ["handoff"]},
        "kit": {"tools": ["todo"]},
    }
    assert (personal["pi"], personal["box"]["pass_env"]) == ({"version": "1.10.0"}, ["ANTHROPIC_API_KEY"])
    assert "Months of work" in project.sh(f"cat ~/{STORE}/handoff.md")
    assert project.settings()["packages"] == ["/opt/pi-aliases"]
    assert project.sh(f"grep -rl {KEY} /opt/pibox ~ || true") == ""
    assert project.pibox("pi", "auth", "print-api-key", "--provider", "own").stdout.strip() == KEY

    # A tool that only the old set-up has, because the file that holds a key stays out of the config.
    write_files(
        project.home, {"keyed/index.ts": extension(hook("before_agent_start", tool("keyed")), f"// ghp_{'a1' * 18}")}
    )

    (project.home / ".pi/agent/settings.json").write_text(
        json.dumps(OLD[".pi/agent/settings.json"] | {"extensions": ["~/keyed/index.ts"]})
    )
    config, box = snapshot(project.home / ".config"), docker("inspect", "--format={{.Id}}", project.container)
    again = project.json("setup", "--from", "~/.pi", status=1)
    assert {"handoff", "todo", "read"} <= set(again["tools"]["old"]) and again["tools"]["missing"] == ["keyed"]
    assert again["tools"]["unasked"] == ["/gone"] and not findings(again, "fail")
    assert (again["copied"], again["added"], again["changes"], again["notes"]) == ({}, [], [], [])
    assert (snapshot(project.home / ".config"), again["container"]["id"]) == (config, box)

    write_files(project.home, {".pi/agent/mcp.json": {"mcpServers": {"far": {"command": "node", "args": ["/far.js"]}}}})
    again = project.json("setup", "--from", "~/.pi", status=1)
    assert "the MCP server far" in again["tools"]["unasked"] and ("pi.mcp", "pi") in findings(again, "fail")
    write_files(project.home, {".config/pibox/agent/mcp.json": {"mcpServers": {}}})
    project.pibox("up")

    for folder in (".pi", "elsewhere"):
        shutil.rmtree(project.home / folder)
    other = projects("other").configure("")
    other.env = project.env
    other.pibox("trust")
    done = other.pibox("setup", "--json")
    assert package(json.loads(done.stdout), "handoff")["tools"] == ["handoff"] and "Building" not in done.stderr
    assert "no key for anthropic" in done.stderr and "use own instead only if" in done.stderr
    assert other.sh(f"cat {AGENT}/AGENTS.md; ls {AGENT}/skills").split() == ["Be", "brief.", "far", "pibox"]

    # The other way in: this box has started pi before the import.
    assert "Months" not in other.sh(f"cat ~/{STORE}/handoff.md")
    assert other.json("import", project.volume)["notes"] == []
    assert "Months of work" in other.sh(f"cat ~/{STORE}/handoff.md")
    assert other.settings()["packages"] == ["/opt/pi-aliases"]


def test_no_prompt_goes_to_another_provider_unless_the_user_says_so(idle, model):
    without_keys(idle)
    idle.local('[box]\nenv = { PI_OFFLINE = "1" }\n')
    default = {"defaultProvider": "anthropic", "defaultModel": "claude"}
    idle.seed({".pi/agent/settings.json": default, ".pi/agent/models.json": model.pi_files()["models.json"]})
    for command in (["pi"], ["pi"], ["exec", "--", "pi"]):  # the first start, the fast path, and a pi started by hand
        said = idle.pibox(*command, "-p", "echo private", status=125).stderr
        assert "no key for anthropic" in said and "--model obedient/mock" in said
    question = "Send this conversation to obedient instead?"
    with Terminal(idle, "pi", "--", "echo $((6 * 7))") as terminal:
        terminal.expect(question)
        terminal.type("\r")
        terminal.expect("Nothing was sent")
        assert model.requests == []
        terminal.type("\x15pi -p 'echo $((6 * 9))' </dev/null\r")  # a subagent has the same answer
        terminal.expect(question)
        terminal.type("\x1b[B\r")
        terminal.expect("Done. Done. 54")
    assert "6 * 7" not in str(model.messages)
    assert "Done. again" in idle.pibox("pi", "--", "--model", "obedient/mock", "-p", "echo again").stdout
    assert "Done. more" in idle.pibox("pi", "--", "--continue", "-p", "echo more").stdout

    # A conversation with a provider whose key is gone is not summarized by another.
    provider = model.pi_files()["models.json"]["providers"]["obedient"]
    idle.put(f"{AGENT}/models.json", {"providers": {"obedient": provider, "work": provider | {"apiKey": "${WORK}"}}})
    settings = {"defaultProvider": "work", "defaultModel": "mock", "compaction": {"keepRecentTokens": 1}}
    idle.put(f"{AGENT}/settings.json", idle.settings() | settings)
    idle.sh("WORK=key pi -p 'echo first' 'echo second' </dev/null")
    sent = len(model.requests)
    with Terminal(idle, "pi", "--", "--continue") as terminal:
        terminal.expect("Could not restore model")
        terminal.type("/compact\r")
        terminal.expect(question)
        terminal.type("\x1b")
        terminal.expect("Nothing was sent")
    assert len(model.requests) == sent

    # The default's provider has a key, but no longer that model.
    idle.put(f"{AGENT}/auth.json", {"anthropic": {"type": "api_key", "key": "k"}})
    idle.put(f"{AGENT}/settings.json", idle.settings() | {"defaultProvider": "obedient", "defaultModel": "retired"})
    assert "retired, the defaultModel in" in idle.pibox("pi", "-p", "echo private", status=125).stderr
