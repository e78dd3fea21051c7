"""One person's packages beside a team's, `add`, and what `doctor` says of a real volume."""

import json
import re

from pibox.project.config.providers import key_variables
from tests.support.packages import PI as PI_PACKAGE
from tests.support.packages import command, declare, extension, simple, tool
from tests.support.project import AGENT, PI, package, run, write_files

TEAM = "# Ours.\r\n" + (PI + declare("pi-aliases", source="npm:pi-aliases@1.0.7")).replace("\n", "\r\n")


def test_each_person_adds_their_own_and_the_teams_files_stay(project, projects):
    project.configure(TEAM, pi="").pibox("lock")
    shared = {name: (project.root / name).read_bytes() for name in ("pibox.toml", "pibox.lock")}
    write_files(project.home, {"loose/todo.ts": extension(tool("todo") + command("todos")), "loose/notes": ""})
    write_files(project.root, simple("broken", 'throw new Error("no luck");'))
    run("git", "init", project.root)

    refused = project.json("add", "./broken", status=1)["error"]
    assert "no luck" in refused["message"] and "unchanged" in refused["hint"]
    added = project.json("add", "~/loose/todo.ts", "--personal")
    assert added["packages"] == [{"name": "todo", "expect": {"tools": ["todo"], "commands": ["todos"]}}]
    personal = project.home / ".config/pibox/pibox.toml"
    assert 'source = "~/loose/todo.ts"\npath = "todo.ts"\nexpect.tools = ["todo"]' in personal.read_text()
    done = project.pibox("setup", "--locked", "--json")
    answer = json.loads(done.stdout)
    assert package(answer, "todo")["loaded"] and "Building" not in done.stderr
    assert project.sh("ls -A /opt/todo") == "todo.ts"
    assert {name: (project.root / name).read_bytes() for name in shared} == shared

    other = projects("other").copy_of(project)
    other.env = project.env
    assert other.json("build") == {"schema": 1, "ok": True, "image": answer["image"], "built": False}

    project.pibox("add", "npm:pi-aliases@1.0.7")
    expecting = shared["pibox.toml"] + b'expect.commands = ["clear", "exit"]\r\n'
    assert (project.root / "pibox.toml").read_bytes() == expecting
    project.pibox("remove", "pi-aliases")
    assert "pi-aliases" not in project.lock.read_text() and project.json("lock", "--locked")["changed"] is False


def test_doctor_says_which_key_pi_will_use(idle):
    stored, passed = "sk-ant-stored-0123456789", "sk-ant-passed-0123456789"
    write_files(idle.root, {"pibox.local.toml": '[box]\npass_env = ["ANTHROPIC_API_KEY", "GROQ_API_KEY"]\n'})
    idle.env = {name: value for name, value in idle.env.items() if not re.search("_(KEY|TOKEN)$", name)}
    idle.env |= {"ANTHROPIC_API_KEY": passed, "GROQ_API_KEY": "gsk-passed", "XAI_API_KEY": "xai-not-passed"}
    assert "box.pass_env" in rows(idle)["trust"]["message"]
    idle.pibox("trust")
    idle.pibox("up")
    assert rows(idle)["keys.anthropic"]["message"] == "pi will use ANTHROPIC_API_KEY"

    idle.put(f"{AGENT}/auth.json", {"anthropic": {"type": "api_key", "key": stored}})
    idle.put(f"{AGENT}/models.json", '{"providers": {"groq": {"apiKey": "gsk-custom"}, // mine\n}}')
    for provider, key in (("anthropic", stored), ("groq", "gsk-custom")):
        assert idle.pibox("pi", "auth", "print-api-key", "--provider", provider).stdout.strip() == key
    for _ in ("running", "down"):
        found, text = rows(idle), idle.pibox("doctor").stdout
        assert found["keys.anthropic"]["message"] == "pi will use the key in auth.json, and not ANTHROPIC_API_KEY."
        assert "/logout" in found["keys.anthropic"]["remedy"] and "in models.json, and" in found["keys.groq"]["message"]
        assert {found[name]["status"] for name in ("engine", "builder", "disk", "base", "lock", "trust")} <= {"pass"}
        assert "XAI_API_KEY" in text and not re.search("sk-|xai-not", text)
        idle.pibox("down")


def rows(project, **options):
    answer = project.json("doctor", **options)
    assert all(row["remedy"] for row in answer["checks"] if row["status"] != "pass")
    return {row["id"]: row for row in answer["checks"]}


def test_the_table_of_key_variables_is_pis_own(box):
    module = f"/opt/pi/node_modules/{PI_PACKAGE}/node_modules/@earendil-works/pi-ai/dist/env-api-keys.js"
    table = key_variables()
    script = f"""
        const {{ findEnvKeys }} = await import("{module}"), table = {json.dumps(table)};
        for (const name of Object.values(table).flat()) process.env[name] = "set";
        console.log(JSON.stringify(Object.fromEntries(Object.keys(table).map((name) => [name, findEnvKeys(name)]))));
    """
    assert json.loads(box.sh("node --input-type=module", input=script)) == table
