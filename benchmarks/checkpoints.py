"""What checkpoints add to a prompt and to the disk, and how long an undo takes.

From the reply to the tool: The time from a mock model's reply until its bash call reads the clock.
Until pi asks the model: From the start of `pibox pi -p` until the mock model has the request.
200 prompts: How much the store of checkpoints grows when each prompt adds a line to one file.
"""

import math
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.measure import Row, run
from benchmarks.unattended import obedient_model, project
from devtools.obedient_model import ObedientModel

FILES, PROMPTS = 10_000, 200
CLOCK = "date +%s.%N"
Pibox = list[str | Path]


def measure(bench: Bench) -> Iterator[Row]:
    with (
        obedient_model() as model,
        project(bench, "off", model, FILES, "snapshots = false") as off,
        project(bench, "on", model, FILES) as on,
    ):
        rounds = [[_first_tool(model, each) for each in (off, on)] for _ in range(bench.runs * 2 + 1)]
        without, with_them = (
            [*map(statistics.median, zip(*each, strict=True))] for each in zip(*rounds[1:], strict=True)
        )
        yield Row("A prompt's first tool waits, 10,000 files", (with_them[1] - without[1]) * 1000, 100, unit="ms")
        yield Row("Until pi asks the model, 10,000 files", with_them[0], 1.25, "no checkpoints", without[0])

        undos = []
        for _ in range(bench.runs):
            run([*on, "pi", "-p", "rm -r files/1"])
            began = time.perf_counter()
            run([*on, "undo", "--yes"])
            undos.append(time.perf_counter() - began)
        yield Row("undo of 100 of 10,000 files", statistics.median(undos) * 1000, math.inf, unit="ms")

        before = _store_mib(bench.folder / "on")
        run([*on, "pi", "-p", *(f"echo {number} >>files/7/700" for number in range(PROMPTS))])
        yield Row("200 prompts add to the store", _store_mib(bench.folder / "on") - before, 20)

        with project(bench, "large", model, 30 * FILES) as large:
            waits = [_first_tool(model, large)[1] for _ in range(min(bench.runs, 3) + 1)]
            yield Row(
                "From the reply to the tool, 300,000 files", statistics.median(waits[1:]), 30, "10,000", with_them[1]
            )


def _first_tool(model: ObedientModel, pibox: Pibox) -> tuple[float, float]:
    """Returns the seconds until pi asks the model, and from its reply to the tool, which itself reads the clock."""
    moments = [time.time()]

    def think() -> None:
        if len(moments) == 1:
            moments.append(time.time())
            time.sleep(1)
            moments.append(time.time())

    model.think = think
    in_the_tool = float(run([*pibox, "pi", "-p", CLOCK]).split()[-1])
    return moments[1] - moments[0], in_the_tool - moments[2]


def _store_mib(folder: Path) -> float:
    box = run(["docker", "ps", "--format={{.Names}}", f"--filter=label=dev.pibox.workspace={folder}"])
    return int(run(["docker", "exec", f"{box}-keeper", "du", "-sk", "/run/pibox/snapshots"]).split()[0]) / 1024
