"""`usage`, on transcripts that real pi wrote against the mock model."""

import json

from tests.support.model import turn
from tests.support.packages import extension, tool
from tests.support.project import AGENT, SETTINGS, docker

COMPACTING = """
pi.on("session_before_compact", ({ preparation: { firstKeptEntryId, tokensBefore } }) => {
    const details = { observations: [{}, {}, {}], reflections: [{}] };
    return { compaction: { summary: "So far", firstKeptEntryId, tokensBefore, details } };
});
pi.registerCommand("shrink", {
    handler: (_, context) => new Promise((onComplete, onError) => context.compact({ onComplete, onError })),
});
"""


def counted(answer):
    return {tool.pop("name"): tuple(tool.values()) for tool in answer["tools"]}


def test_calls_errors_offers_forks_and_compactions(box, tmp_path):
    box.put(f"{AGENT}/extensions/mine.ts", extension(tool("mine") + COMPACTING))
    box.put(SETTINGS, box.settings() | {"compaction": {"keepRecentTokens": 1}})
    tools = ["--tools", "read,bash,fork,one,mine,codemode"]
    script = {"code": 'await tools.fork({ task: "nested" }); await tools.read({ path: "/absent" });'}
    calls = [("fork", {"task": "a"}), ("bash", {"command": "false"}), ("ghost", {}), ("codemode", script)]
    turn(box, *calls, options=tools)
    first = box.sh(f"ls {AGENT}/sessions/*/*.jsonl")
    turn(box, *calls, ("mine", {}), options=[*tools, "--fork", first])
    turn(box, options=[*tools, "--session", first], prompt="/shrink")
    box.sh(f"""printf '{{"type":"message","id":"cut' >>{first}""")

    answer = box.json("usage")
    assert counted(answer) == {
        "fork": ("pi-fork", 2, 0, True),
        "bash": ("pi", 1, 1, True),
        "read": ("pi", 1, 1, True),
        "codemode": ("pi", 1, 1, True),
        "mine": ("mine", 1, 0, True),
        "ghost": (None, 1, 1, False),
        "one": ("loose", 0, 0, True),
        "todo": ("linked", 0, 0, False),
    }
    totals = {key: answer[key] for key in ("transcripts", "compactions", "observations", "reflections", "cut_off")}
    assert totals == {"transcripts": 2, "compactions": 1, "observations": 3, "reflections": 1, "cut_off": 1}
    lines = {line.split()[0]: line for line in box.pibox("usage").stdout.splitlines() if line}
    assert lines["one"].endswith("offered, never called") and lines["todo"].endswith("never offered")
    assert box.json("usage", "--since", "2999-01-01")["transcripts"] == 0

    for copy in ("a", "b"):
        docker("cp", f"{box.container}:{AGENT}/sessions", tmp_path / copy)
    box.pibox("down")
    for roots in ([], [tmp_path / "a", tmp_path / "b"]):
        again = box.json("usage", *roots, "--since", "1d")
        assert (counted(again)["fork"], again["transcripts"], again["cut_off"]) == (("pi-fork", 2, 0, True), 2, 1)

    # As pi wrote them before 0.86.
    for file in (tmp_path / "a").rglob("*.jsonl"):
        kept = [line for line in file.read_text().splitlines() if '"role":"system"' not in line]
        file.write_text("\n".join(kept))
    old = counted(json.loads(box.pibox("usage", tmp_path / "a", "--json").stdout))
    assert (old["fork"][3], old["ghost"][3]) == (True, None)
