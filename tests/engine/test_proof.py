"""Verify is not green over a tool that does not work, and not red over one that comes late."""

import json

import pytest

from tests.support.packages import declare, extension, hook, library, simple, skill, tool
from tests.support.ports import web_server
from tests.support.project import AGENT, ROOT, findings, package
from tests.support.servers import Repository

SERVER = (ROOT / "tests/support/mcp-server.mjs").read_text()
FS = 'import fs from "node:fs";'
NOTING = 'fs.appendFileSync(`${process.env.HOME}/prompted`, "x")'
FILES = {
    **simple("late", hook("before_agent_start", f"if (!fs.existsSync('/tmp/broken')) {tool('late')}"), FS),
    **simple("plain", tool("plain") + hook("before_agent_start", NOTING), FS, dependencies={"sql": "file:sql"}),
    **{f"plain/sql/{name}": text for name, text in library("sql", "1.0.0", scripts={"install": "node-gyp"}).items()},
    "search/skills/search/SKILL.md": skill("search"),
    "search/skills/search/package.json": {"dependencies": {"own": "file:own"}},
    "search/skills/search/own/package.json": {"name": "own", "version": "1.0.0"},
}
CONFIG = declare("late", 'expect.tools = ["late"]') + declare("plain") + declare("search")


@pytest.fixture(scope="module")
def box(projects):
    project = projects().configure(CONFIG, FILES)
    project.pibox("up")
    yield project
    project.remove()


def test_a_tool_that_comes_with_the_prompt_is_proven_remembered_and_costed(box, model):
    assert json.loads(box.lock.read_text())["provided"]["late"]["tools"] == ["late"]
    for name, content in model.pi_files().items():
        box.put(f"{AGENT}/{name}", (box.settings() if name == "settings.json" else {}) | content)
    assert package(box.json("verify"), "late")["tools"] == ["late"]
    assert model.requests == [] and box.sh("ls ~/prompted 2>&1 || echo none").endswith("none")
    assert package(box.json("cost"), "late")["tokens"]["tools"] > 0

    box.sh("touch /tmp/broken")
    failed = findings(box.json("verify", status=1), "fail")
    box.sh("rm /tmp/broken")
    assert "did not load the tool late" in failed["pi.loaded", "late"]


def test_verify_keeps_naming_an_unbuilt_module_and_a_skill_that_cannot_install(box):
    warned = findings(box.json("verify"), "warn")
    assert "module sql was never built" in warned["files.built", "plain"]
    assert "scripts = true" in warned["files.built", "plain"]
    key = warned["files.skills", "files"].rpartition(": ")[2]
    box.configure(f"{CONFIG}{key}\n").pibox(
        "exec", "--", "sh", "-c", "cd /opt/search/skills/search && npm install --offline"
    )
    box.sh("touch /opt/plain/sql/sql.node", root=True)
    answer = box.json("verify")
    assert package(answer, "search")["skills"] == ["search"]
    assert {("files.built", "plain"), ("files.skills", "files")} <= set(findings(answer, "pass"))


def test_a_fetched_package_without_a_manifest_loads_as_little_as_in_a_stock_pi(project, tmp_path):
    repository = Repository(tmp_path / "repository")
    repository.commit({"package.json": {"main": "index.js"}, "index.js": extension(tool("main"))})
    project.configure(declare("bare", source=repository.url)).pibox("trust")
    assert "A stock pi loads nothing from it" in project.json("build", status=1)["error"]["message"]


@pytest.fixture
def servers(box):
    def servers(**named):
        box.put(f"{AGENT}/mcp.json", {"mcpServers": named})

    box.put("/home/developer/server.mjs", SERVER)
    yield servers
    box.sh(f"rm -f {AGENT}/mcp.json {AGENT}/extensions/registers.ts")


def local(*tools, **more):
    return {"command": "node", "args": ["/home/developer/server.mjs", *tools], **more}


def test_each_local_server_is_asked_and_its_tools_are_remembered(box, servers):
    registering = f'pi.registerMcpServer("own", {json.dumps(local("mine"))})'
    box.put(f"{AGENT}/extensions/registers.ts", extension(registering))
    servers(notes=local("add", "find"), off=local(enabled=False))
    assert {each["name"]: each["tools"] for each in box.json("verify")["mcp_servers"]} == {
        "notes": ["add", "find"],
        "own": ["mine"],
    }
    servers(notes=local("add"), far={"command": "node", "args": ["/Users/me/server.js"]}, odd={"args": []})
    message = findings(box.json("verify", status=1), "fail")["pi.mcp", "pi"]
    assert "notes no longer provides the tool find" in message and '"odd"' in message
    assert "far does not answer" in message and "Cannot find module '/Users/me/server.js'" in message
    servers(notes=local("add"))
    box.pibox("lock", "--accept-lost-tools")
    assert "notes" in box.pibox("verify").stdout


def test_a_server_gets_the_users_key_and_no_message_has_it(box, servers):
    servers(keyed=local("add", env={"KEY": "${THE_KEY}"}))
    box.local('[box]\npass_env = ["THE_KEY"]')
    assert ("pi.mcp", "pi") in findings(box.json("verify", env={"THE_KEY": "the-right-key"}), "pass")
    said = box.pibox("verify", "--json", env={"THE_KEY": "a-wrong-secret"}, status=1).stdout
    assert "*** is refused" in said and "a-wrong-secret" not in said
    box.sh(f"""echo '{{"mcpServers": {{"a": {{"env": {{"KEY": a-wrong-secret}}}}}}}}' >{AGENT}/mcp.json""")
    said = box.pibox("verify", "--json", status=1).stdout
    assert "not valid JSON" in said and "a-wrong" not in said


def test_a_remote_server_is_asked_only_with_connect(box, servers, gateway):
    with web_server("no MCP", gateway) as far:
        servers(far={"url": f"http://{gateway}:{far.server_port}/mcp?key=a-secret"})
        assert "verify --connect" in findings(box.json("verify"), "skip")["pi.remote_mcp", "pi"]
        assert far.connections == 0
        said = box.pibox("verify", "--connect", status=1).stdout
        assert "far does not answer" in said and "a-secret" not in said and far.connections
