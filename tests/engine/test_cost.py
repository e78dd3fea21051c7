"""`cost`, against extensions whose size, delay and effect on the cache are known."""

import json

import pytest

from tests.support.model import turn
from tests.support.packages import extension, hook
from tests.support.project import AGENT, ROOT, package

TOOL = """pi.registerTool({
    name: "NAME", description: "d".repeat(2000), promptSnippet: "s".repeat(400), promptGuidelines: ["g".repeat(400)],
    parameters: { type: "object", properties: {} }, execute: async () => ({ content: [] }),
});"""
PAUSE = "await new Promise((resolve) => setTimeout(resolve, 300));"
ADDING = {
    "tool": TOOL.replace("NAME", "big"),
    "prompt": hook("before_agent_start", "return { systemPrompt: event.systemPrompt + 'p'.repeat(4000) }"),
    "message": hook("before_agent_start", "return { message: { customType: 'm', content: 'm'.repeat(1000) } }"),
    "greeting": hook("session_start", "pi.sendMessage({ customType: 'g', content: 'h'.repeat(1600) })"),
    "reminder": hook(
        "context",
        "return { messages: [...event.messages, { role: 'user', content: `${Math.random()}`.padEnd(800, 'r') }] }",
    ),
}
OTHERS = {
    "slow": PAUSE + hook("session_start", PAUSE),
    "idle": TOOL.replace("NAME", "idle"),
    "inactive": TOOL.replace("NAME", "off")
    + hook("session_start", "pi.setActiveTools(pi.getActiveTools().filter((name) => name !== 'off'))"),
}
BREAKING = {
    "clock": hook("before_agent_start", "return { systemPrompt: event.systemPrompt + new Date().getMinutes() }"),
    "rewriter": hook("context", "event.messages[0].content = `${Math.random()}`; return { messages: event.messages }"),
    "growing": hook("agent_end", TOOL.replace("NAME", "later")),
}
# The mock model, which also prints how much text the request for the second prompt had.
MEASURING = (
    (ROOT / "devtools/scripted-model.mjs")
    .read_text()
    .replace(
        "{ offered, results }",
        "[...(tools ?? []).map((tool) => JSON.stringify(tool)), ...messages.filter(({ role }) => role !== 'assistant')"
        ".map(({ content }) => (content.map ? content.map((part) => part.text).join('') : content))].join('').length",
    )
)


def path_of(name):
    return f"{AGENT}/extensions/{name}.ts"


def put(box, bodies):
    for name, body in bodies.items():
        box.put(path_of(name), extension(body))


def received_tokens(box):
    pi = "PI_OFFLINE=1 pi --no-session -e /tmp/model.mjs --provider mock --model mock -p One Two </dev/null"
    return int(box.sh(f"cat >/tmp/model.mjs; {pi}", input=MEASURING)) / 4


def test_costs_are_those_of_the_fixtures_and_of_the_real_requests(box):
    received, added = received_tokens(box), {}
    for name, body in ADDING.items():
        put(box, {name: body})
        added[name], received = (now := received_tokens(box)) - received, now
    put(box, OTHERS)
    unused = box.pibox("cost").stdout
    assert "no calls to count" in unused and "never called" not in unused
    turn(box, ("big", {}), ("big", {}))
    old = {"type": "message", "timestamp": "2020-01-01T00:00:00.000Z", "id": "1"}
    call = {"role": "assistant", "content": [{"type": "toolCall", "id": "c", "name": "idle", "arguments": {}}]}
    box.put(f"{AGENT}/sessions/old/a.jsonl", json.dumps(old | {"message": call}) + "\n")

    answer = box.json("cost")
    cost = {name: package(answer, path_of(name)) for name in ADDING | OTHERS}
    tokens = {name: each["prompt_tokens"] for name, each in cost.items()}
    assert {name: tokens[name] for name in ADDING} == pytest.approx(added, rel=0.02)
    assert [tokens[name] for name in ("prompt", "message", "greeting", "reminder")] == [1000, 500, 400, 200]
    assert (tokens["slow"], tokens["inactive"]) == (0, 0) and package(answer, "notes")["tokens"]["skills"] > 20
    assert cost["slow"]["start_ms"] >= 590, "both of its pauses count"
    assert (cost["tool"]["calls"], cost["idle"]["calls"]) == (2, 0)
    assert not answer["prefix_changes"] and not any(each["breaks_cache"] for each in answer["packages"])
    assert answer["packages"][0] == cost["prompt"]

    put(box, BREAKING)
    lines = box.pibox("cost").stdout.splitlines()
    assert {line.split()[0] for line in lines if "changes the start of the prompt" in line} == set(
        map(path_of, BREAKING)
    )
    (idle,) = (line for line in lines if line.startswith("Expensive, and never called"))
    assert path_of("idle") in idle and path_of("tool") not in idle and "█" * 10 in "".join(lines)
