"""What a run adds to `pibox pi -p`."""

import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.bench import PIBOX, Bench
from benchmarks.measure import Row, medians, peak_mib, run
from devtools.obedient_model import ObedientModel


def obedient_model() -> ObedientModel:
    return ObedientModel(run(["docker", "network", "inspect", "bridge", "--format={{(index .IPAM.Config 0).Gateway}}"]))


def measure(bench: Bench) -> Iterator[Row]:
    with obedient_model() as model, project(bench, "runs", model, 100) as pibox:
        try:
            times = medians(
                {
                    "pi": [*pibox, "pi", "-p", "true"],
                    "run": [*pibox, "run", "true"],
                    "checked": [*pibox, "run", "true", "--check=true"],
                },
                bench.runs,
            )
            yield Row("A run of a trivial task", times["run"], 3, "pibox pi -p", times["pi"])
            yield Row("A run of a trivial task, with one check", times["checked"], 3, "pibox pi -p", times["pi"])
            yield Row(
                "Peak memory of ten runs at once", peak_mib([*pibox, "run", "true", "--count=10", "--jobs=10"]), 120
            )
        finally:
            _discard_runs(pibox)
    with obedient_model() as model:
        small, large = (_run_in(bench, model, files) for files in (10_000, 100_000))
        yield Row("A run in a repository of 100,000 files", large, 10, "10,000", small)


def comparing(bench: Bench) -> Iterator[Row]:
    """Each round has new tasks, or `compare` would only show its last result."""
    with obedient_model() as model, project(bench, "compare", model, 100) as pibox:
        tasks = bench.folder / "tasks.txt"

        def new_tasks() -> None:
            tasks.write_text("".join(f"echo {uuid.uuid4()} >result\n" for _ in range(3)))

        new_tasks()
        flags = [f"--tasks={tasks}", "--check=test -s result", "--jobs=4", "--max-cost=10"]
        commands = {
            "compare": [*pibox, "compare", "--without=pi-aliases", "--count=2", "--yes", *flags],
            "run": [*pibox, "run", "--count=4", *flags],
        }
        try:
            times = medians(commands, min(bench.runs, 3), new_tasks)
            yield Row("compare, with six pairs", times["compare"], 1.15, "twelve runs", times["run"])
        finally:
            _discard_runs(pibox)


def _run_in(bench: Bench, model: ObedientModel, files: int) -> float:
    with project(bench, f"runs-{files}", model, files) as pibox:
        _commit(bench.folder / f"runs-{files}")
        try:
            return medians({"run": [*pibox, "run", "true"]}, min(bench.runs, 2))["run"]
        finally:
            _discard_runs(pibox)


def _discard_runs(pibox: list[str | Path]) -> None:
    names = [each["name"] for each in json.loads(run([*pibox, "runs", "--json"]))["runs"]]
    run([*pibox, "runs", *(f"--discard={name}" for name in names)])


def _commit(folder: Path) -> None:
    run(["git", "-C", folder, "add", "--all"])
    run(
        [
            "git",
            "-C",
            folder,
            "-c",
            "user.name=bench",
            "-c",
            "user.email=bench@example.com",
            "-c",
            "gc.auto=0",
            "commit",
            "-qm",
            "more",
        ]
    )
    run(["git", "-C", folder, "gc", "--quiet"])


@contextmanager
def project(bench: Bench, name: str, model: ObedientModel, files: int, keys: str = "") -> Iterator[list[str | Path]]:
    """Yields pibox for a repository with the benchmark's packages and so many files of 1 KiB, in folders of 100."""
    folder = shutil.copytree(bench.workspace, bench.folder / name)
    (folder / "pibox.local.toml").write_text(f'[box]\nenv = {{ PI_OFFLINE = "1" }}\n{keys}\n')
    _commit(folder)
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
