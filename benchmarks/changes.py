"""What a user waits for after the first start: another project, a new package, and a changed default."""

import itertools
import shutil
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.bench import PIBOX, Bench
from benchmarks.measure import Command, Row, run, seconds

# Each is added once, so that the builder has nothing cached for it.
ADDED = ("pi-simplify", "pi-btw", "@juicesharp/rpiv-todo")


@contextmanager
def _project(bench: Bench, name: str) -> Iterator[tuple[Path, Command]]:
    """Yields a new project with the same packages and no lock, and the command for it."""
    (folder := bench.folder / name).mkdir()
    shutil.copy(bench.workspace / "pibox.toml", folder)
    pibox: Command = ["env", "-C", folder, "-u", "PIBOX_CONFIG", PIBOX]
    try:
        yield folder, pibox
    finally:
        run([*pibox, "uninstall", "--yes"])


def measure(bench: Bench) -> Iterator[Row]:
    second, recreate = [], []
    for number in range(bench.runs):
        with _project(bench, f"second-{number}") as (_, pibox):
            second.append(seconds([*pibox, "up"]))
            recreate.append(seconds([*pibox, "recreate"]))
    floor = statistics.median(recreate)
    yield Row("A second project with the same packages", statistics.median(second), 2, "recreate", floor)

    with _project(bench, "changed") as (folder, pibox):
        run([*pibox, "up"])
        numbers = itertools.count(int(time.time()))  # so that no earlier run has built the image

        def after_a_change(table: str) -> float:
            (folder / "notes.md").write_text(f"Version {(number := next(numbers))}")
            (folder / "pibox.local.toml").write_text(table.replace("NUMBER", str(number)))
            return seconds([*pibox, "up"])

        for what, table in (
            ("A change to pi's default model", '[settings]\ndefaultModel = "model-NUMBER"'),
            ("A change to AGENTS.md in [files]", '[files]\n".pi/agent/AGENTS.md" = "notes.md"'),
            ("A change to a package's setting", "[settings]\nsubagents.benchmark = NUMBER"),
        ):
            yield Row(what, statistics.median(after_a_change(table) for _ in range(bench.runs)), 1.5, "recreate", floor)

        install = ["docker", "exec", "--user=node", "--env=HOME=/home/node", bench.stock.online, "pi", "install"]
        pairs = [(seconds([*pibox, "add", f"npm:{name}"]), seconds([*install, f"npm:{name}"])) for name in ADDED]
        ours, theirs = map(statistics.median, zip(*pairs, strict=True))
        yield Row("Add a package to a running box", ours, 4, "pi install", theirs)
