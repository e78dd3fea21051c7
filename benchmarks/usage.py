"""`usage` on 1 GiB of transcripts, beside jq doing the same count.

usage: Generated transcripts in pi's format, with source code as the tool results. jq 1.8 counts calls and errors, and
  the two counts must agree.
"""

import json
import math
import random
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.bench import PIBOX, Bench
from benchmarks.measure import Command, Row, medians, peak_mib, run
from devtools.programs import from_conda
from pibox.core import resources
from pibox.core.errors import StepFailed

SIZE = 2**30
TOOLS = ("read", "bash", "edit", "write", "fork", "recall")
COUNT = """
reduce (inputs | .message // empty | (select(.role == "assistant") | .content[] | select(.type == "toolCall")
    | [.name, "calls"]), (select(.role == "toolResult" and .isError) | [.toolName, "errors"])) as $path
    ({}; setpath($path; getpath($path) + 1))
"""


def measure(bench: Bench) -> Iterator[Row]:
    folder = bench.folder / "sessions"
    _write_transcripts(folder)
    ours: Command = [PIBOX, "usage", folder, "--json"]
    peer: Command = [from_conda("jq", "jq=1.8"), "-n", COUNT, *folder.iterdir()]
    called = (tool for tool in json.loads(run(ours))["tools"] if tool["calls"])
    if {tool["name"]: {key: tool[key] for key in ("calls", "errors")} for tool in called} != json.loads(run(peer)):
        raise StepFailed("bench", "usage and jq count differently.")
    times = medians({"jq": peer, "usage": ours}, min(bench.runs, 3))
    yield Row("usage of 1 GiB", times["usage"], math.inf, "jq", times["jq"])
    yield Row("Peak memory of that usage", peak_mib(ours), 120)
    shutil.rmtree(folder)


def _write_transcripts(folder: Path) -> None:
    """Files of 200 calls, whose results are source code: 2 KiB at the median, and cut at pi's 50 KiB."""
    folder.mkdir()
    chance, text, total = random.Random(1), b"".join(resources.files(resources.ENTRY).values()).decode(), 0

    def some(median: float) -> str:
        start = chance.randrange(len(text) - 51200)
        return text[start : start + min(51200, int(chance.lognormvariate(0, 1.2) * median))]

    def line(**message: Any) -> dict[str, Any]:
        names = {key: f"{chance.getrandbits(48):012x}" for key in ("id", "parentId")}
        return {"type": "message", **names, "timestamp": "2026-01-01T00:00:00.000Z", "message": message}

    while total < SIZE:
        entries = [{"type": "session", "id": str(total)}, line(role="system", toolsAdded=[{"name": n} for n in TOOLS])]
        for number in range(200):
            name, counts = chance.choice(TOOLS), dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 1234)
            call = {"type": "toolCall", "id": f"call-{number}", "name": name, "arguments": {"command": some(100)}}
            content = [{"type": "thinking", "thinking": some(300)}, call]
            entries.append(line(role="assistant", content=content, usage={**counts, "cost": counts}, model="mock"))
            result = {"content": [{"type": "text", "text": some(2048)}], "isError": chance.random() < 0.05}
            entries.append(line(role="toolResult", toolCallId=call["id"], toolName=name, **result))
        lines = "".join(json.dumps(entry, separators=(",", ":")) + "\n" for entry in entries)
        total += (folder / f"{total}.jsonl").write_text(lines)
