"""Ten times the packages must cost at most ten times as much, and a large source must not need much memory.

8 and 80 packages: Local packages with one tool each. The build is timed once, with pi and the system layers already
  cached.
A source of 300 MiB: A local package with one file of random bytes.
"""

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import PIBOX, Bench
from benchmarks.measure import Row, medians, peak_mib, run

FEW, MANY = 8, 80
EXTENSION = """// {unique}
export default (pi) => pi.registerTool({{
  name: "{name}", label: "{name}", description: "A tool", parameters: {{ type: "object" }},
  execute: () => ({{ content: [] }}),
}});
"""


def measure(bench: Bench) -> Iterator[Row]:
    few, many = (_measure(bench, count) for count in (FEW, MANY))
    for what in few:
        yield Row(f"{what} with {MANY} packages", many[what], MANY / FEW, f"with {FEW}", few[what])
    yield Row("Peak memory of a build with a source of 300 MiB", _large_source(bench), 120)


def _large_source(bench: Bench) -> float:
    folder = bench.folder / "scale-large"
    pibox = workspace(bench, folder, ["large"])
    with (folder / "large/data.bin").open("wb") as file:
        file.writelines(os.urandom(2**20) for _ in range(300))
    peak = peak_mib([*pibox, "build"])
    run(["docker", "rmi", json.loads(run([*pibox, "build", "--json"]))["image"]["tag"]])
    return peak


def workspace(bench: Bench, folder: Path, names: list[str]) -> list[str]:
    """Makes a workspace with a local package for each name, and returns the command that runs pibox on it."""
    for name in names:
        (folder / name).mkdir(parents=True)
        (folder / name / "index.ts").write_text(EXTENSION.format(name=name, unique=os.urandom(8).hex()))
    tables = (f'[packages.{name}]\nsource = "./{name}"\nexpect.tools = ["{name}"]\n' for name in names)
    (folder / "pibox.toml").write_text('[pi]\nversion = "1.10.0"\n' + "".join(tables))
    pins = json.loads((bench.workspace / "pibox.lock").read_bytes())
    (folder / "pibox.lock").write_text(json.dumps({"format": 1, "pi": pins["pi"]}))
    return ["env", f"PIBOX_CONFIG={folder}/pibox.toml", str(PIBOX)]


def _measure(bench: Bench, count: int) -> dict[str, float]:
    folder = bench.folder / f"scale-{count}"
    pibox = workspace(bench, folder, [f"p{number}" for number in range(count)])
    began = time.perf_counter()
    image = json.loads(run([*pibox, "build", "--json"]))["image"]["tag"]
    times = {"build": time.perf_counter() - began}
    try:
        return times | medians(
            {name: [*pibox, name] for name in ("recreate", "up", "verify", "cost")}, min(bench.runs, 3)
        )
    finally:
        run(["env", f"XDG_DATA_HOME={folder}", *pibox, "down", "--volume"])
        run(["docker", "rmi", image])
