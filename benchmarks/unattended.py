"""What a snapshot adds to pi's start, and what a run adds to `pibox pi -p`."""

import json
import math
import shutil
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.bench import PIBOX, Bench
from benchmarks.measure import Row, medians, peak_mib, run
from devtools.obedient_model import ObedientModel

FILES = 10_000
CLOCK = "date +%s.%N"


def measure(bench: Bench) -> Iterator[Row]:
    bridge = run(["docker", "network", "inspect", "bridge", "--format={{(index .IPAM.Config 0).Gateway}}"])
    with ObedientModel(bridge) as model:
        yield from _snapshots(bench, model)
        yield from _runs(bench, model)


def _snapshots(bench: Bench, model: ObedientModel) -> Iterator[Row]:
    with (
        _project(bench, "off", model, FILES, "snapshots = false") as off,
        _project(bench, "on", model, FILES) as on,
        _project(bench, "large", model, 10 * FILES) as large,
    ):
        rounds = [[_until_first_call(each) for each in (off, on, large)] for _ in range(bench.runs * 2 + 1)]
        without, with_snapshot, ten_times = map(statistics.median, zip(*rounds[1:], strict=True))
        yield Row("First tool call, 10,000 unchanged files", with_snapshot, 1.25, "no snapshot", without)
        yield Row("First tool call, 100,000 unchanged files", ten_times, 10, "10,000", with_snapshot)
        edited = []
        for number in range(bench.runs):
            (bench.folder / "on/edited").write_text(str(number))
            edited.append(_until_first_call(on))
        yield Row(
            "First tool call, one of 10,000 files changed", statistics.median(edited), math.inf, "no snapshot", without
        )


def _until_first_call(pibox: list[str | Path]) -> float:
    """The tool itself reads the clock."""
    began = time.time()
    return float(run([*pibox, "pi", "-p", CLOCK]).split()[-1]) - began


def _runs(bench: Bench, model: ObedientModel) -> Iterator[Row]:
    with _project(bench, "runs", model, 100) as pibox:
        try:
            times = medians({"pi": [*pibox, "pi", "-p", "true"], "run": [*pibox, "run", "true"]}, bench.runs)
            yield Row("A run of a trivial task", times["run"], 3, "pibox pi -p", times["pi"])
            yield Row(
                "Peak memory of ten runs at once", peak_mib([*pibox, "run", "true", "--count=10", "--jobs=10"]), 120
            )
        finally:
            names = [each["name"] for each in json.loads(run([*pibox, "runs", "--json"]))["runs"]]
            run([*pibox, "runs", *(f"--discard={name}" for name in names)])


@contextmanager
def _project(bench: Bench, name: str, model: ObedientModel, files: int, keys: str = "") -> Iterator[list[str | Path]]:
    """Yields pibox for a repository with the benchmark's packages and so many files of 1 KiB, in folders of 100."""
    folder = shutil.copytree(bench.workspace, bench.folder / name)
    (folder / "pibox.local.toml").write_text(f'[box]\nenv = {{ PI_OFFLINE = "1" }}\n{keys}\n')
    run(["git", "-C", folder, "add", "--all"])
    run(["git", "-C", folder, "-c", "user.name=bench", "-c", "user.email=bench@example.com", "commit", "-qm", "one"])
    for number in range(files):
        (folder / f"files/{number // 100}").mkdir(parents=True, exist_ok=True)
        (folder / f"files/{number // 100}/{number}").write_text(f"{number:>15}\n" * 64)
    variables = [f"PIBOX_CONFIG={folder}/pibox.toml", "PIBOX_TRUST=1", f"XDG_DATA_HOME={bench.folder}/data"]
    pibox: list[str | Path] = ["env", *variables, PIBOX]
    try:
        for file, content in model.pi_files().items():
            script = 'printf %s "$1" >~/.pi/agent/"$0"'
            run([*pibox, "exec", "--", "sh", "-c", script, file, json.dumps(content)])
        yield pibox
    finally:
        run([*pibox, "down", "--volume", "--snapshots"])
