"""A turn finds what a start does not, and leaves the user's own files alone."""

import json

import pytest

from pibox.verify.probe import SUPPORTED_PI
from tests.support.packages import declare, extension, hook, simple, tool
from tests.support.project import AGENT, PI, findings, package, write_files

CHECKS = """
[[checks]]
name = "answers"
tool = "fork"
input = { task = "it's $HOME" }
contains = "forked it's $HOME: true"

[[checks]]
name = "writes"
tool = "bash"
input = { command = "touch made ~/made && ! touch REAL/made && echo $(cat agent/AGENTS.md; ls /sys/class/net)." }
contains = "Be brief. lo."

[[checks]]
name = "is inactive"
tool = "ls"
contains = "pibox.toml"

[[checks]]
name = "gives an error"
tool = "read"
input = { path = "absent" }

[[checks]]
name = "says something else"
tool = "todo"
contains = "tomorrow"

[[checks]]
name = "does not exist"
tool = "recall"
contains = "not found"
"""


def put_extensions(box, **bodies):
    box.sh(f"rm -f {AGENT}/extensions/my-*")
    for name, body in bodies.items():
        box.put(f"{AGENT}/extensions/my-{name}.ts", extension(body, 'import fs from "node:fs";'))


def with_schema(name, schema):
    return f'pi.registerTool({{ name: "{name}", description: "x", parameters: {json.dumps(schema)}, execute() {{}} }});'


@pytest.mark.journey
def test_pi_really_calls_tools_in_a_copy(box):
    box.local('[box]\nprivate = ["cache"]\n' + CHECKS.replace("REAL", str(box.root))).pibox("up")
    write_files(box.root, {".pi/extensions/ours.ts": extension(hook("turn_end", "throw new Error('trusted')"))})
    box.put(f"{AGENT}/trust.json", {str(box.root.parent): True})
    put_extensions(box, marks=hook("agent_start", 'fs.writeFileSync("made", "")'))
    plain = box.json("verify")
    assert len(findings(plain, "skip")) == 6 and not any(check["id"] == "pi.turn" for check in plain["checks"])

    answer = box.json("verify", "--turn", status=1)
    passed = {subject for check, subject in findings(answer, "pass") if check in ("config.custom", "pi.turn")}
    assert passed == {"answers", "writes", "is inactive", *(each["name"] for each in answer["packages"])}
    failed = {subject: message for (_, subject), message in findings(answer, "fail").items()}
    assert "ours.ts: Its turn_end hook threw Error: trusted" in failed.pop("pi")
    assert "ENOENT" in failed.pop("gives an error") and "tomorrow" in failed.pop("says something else")
    assert list(failed) == ["does not exist"] and not findings(answer, "skip")
    box.sh(f"test ! -e ~/made && test ! -e {box.root}/made && test ! -e {AGENT}/sessions")


FAULTS = {
    "errors": (
        {
            "gate": hook("tool_call", "null.x"),
            "late": hook("agent_start", hook("agent_end", "throw 'added later'")),
            "gone": f"const off = {hook('turn_end', 'throw 1')} {hook('agent_start', 'off()')}",
            "schema": with_schema("bad", {"type": "object", "properties": {"a": {"type": "strng"}}}),
            "array": with_schema("list", {"type": "array"}),
            "fine": with_schema("fine", {"type": "object", "properties": {"a": {"pattern": r"^\p{L}+$"}}}),
            "role": hook("message_end", 'return { message: { ...event.message, role: "other" } }'),
        },
        {
            "gate": "tool_call hook threw TypeError",
            "late": "added later",
            "schema": "invalid schema at properties.a.type",
            "array": 'need "type": "object"',
            "role": "same role",
        },
    ),
    "a hook that hangs": (
        {"stuck": hook("context", "await new Promise(() => setInterval(() => {}, 99))"), "fine": hook("context", "")},
        {"stuck": "context hook did not return: pi made no progress"},
    ),
    "a crash": (
        {"timer": hook("agent_start", "await new Promise(() => setTimeout(() => null.x))")},
        {"timer": "background work"},
    ),
    "a loop": (
        {"again": hook("turn_end", 'pi.sendUserMessage("Go on", { deliverAs: "followUp" })')},
        {"again": "never ends"},
    ),
    "a swallowed prompt": ({"mute": hook("input", 'return { action: "handled" }')}, {"mute": "kept a prompt"}),
}


@pytest.fixture(scope="module")
def shared_box(projects, kit):
    made = projects().copy_of(kit)
    made.pibox("up")
    yield made
    made.remove()


@pytest.mark.parametrize(("bodies", "named"), FAULTS.values(), ids=FAULTS)
def test_each_fault_is_reported_with_its_extension(shared_box, bodies, named):
    put_extensions(shared_box, **bodies)
    answer = shared_box.json("verify", "--turn", status=1, env={"PIBOX_PROBE_TIMEOUT": "5"})
    ((where, message),) = findings(answer, "fail").items()
    parts = dict(part.split(".ts: ", 1) for part in message.split(f"{AGENT}/extensions/my-")[1:])
    assert where == ("pi.turn", "pi") and set(parts) == set(named)
    assert all(words in parts[name] for name, words in named.items()), message


def test_verify_shows_pis_warnings(shared_box):
    put_extensions(box := shared_box)
    for name, content in simple("own", tool("own"), dependencies={"@earendil-works/pi-tui": "*"}).items():
        box.put(f"/home/developer/{name}", content)
    box.sh("cd && pi install ./own")
    warned = findings(box.json("verify"), "warn")
    assert "pi-tui" in warned["pi.warnings", "pi"]
    box.sh("cd && pi remove ./own")


def test_a_pi_that_has_moved_what_the_probe_reads_is_named(box):
    box.sh("echo 'export {}' >/opt/pi/node_modules/@earendil-works/pi-coding-agent/dist/bundle/index.js", root=True)
    message = findings(box.json("verify", status=3), "unknown")["pi.starts", "pi"]
    assert "pi 1.10.0 has changed" in message and " to ".join(SUPPORTED_PI) in message


def test_add_warns_of_a_fault_and_prints_the_cost(project):
    body = hook("before_agent_start", "throw new Error('no key')")
    body += hook("context", "return { messages: [...event.messages, { role: 'user', content: 'x'.repeat(4000) }] }")
    body += "pi.on(`made-up-${Math.random()}`, () => {});"
    done = project.configure("", simple("needy", body)).pibox("add", "./needy")
    assert "needy has a fault in a test turn: Its before_agent_start hook threw Error: no key" in done.stderr
    assert "needy: about 1,000 tokens in every request" in done.stdout
    assert "/opt/needy/index.ts differently with pibox's start-up cache" in done.stderr
    project.pibox("exec", "--", "sh", "-ec", "test ! -e /var/cache/pibox/start; ! grep start-cache /opt/pi/one-pi.mjs")


@pytest.mark.parametrize("version", SUPPORTED_PI)
def test_the_oldest_and_the_newest_supported_pi(project, version):
    clock = hook("before_agent_start", "return { systemPrompt: `${event.systemPrompt} ${new Date()}` }")
    config = declare("own") + '[[checks]]\nname = "own"\ntool = "own"\ncontains = "done"\n'
    project.configure(config, simple("own", tool("own") + clock), pi=PI.replace("1.10.0", version))
    said = project.pibox("up").stderr
    answer = project.json("verify", "--turn")
    assert {check["status"] for check in answer["checks"]} == {"pass"} and "differently" not in said
    assert package(answer, "own")["tools"] == ["own"]
    cost = package(project.json("cost"), "own")
    assert cost["breaks_cache"] and cost["prompt_tokens"] > 30 and cost["start_ms"] > 0
