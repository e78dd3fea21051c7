"""The running box that the measurements share."""

import compileall
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measure import run
from benchmarks.stock import Stock, stock_pi
from pibox.core import resources

HERE = Path(__file__).resolve().parent
PIBOX = Path(sys.executable).with_name("pibox")


@dataclass(frozen=True)
class Bench:
    folder: Path  # the workspace is its `project`
    image: str
    container: str
    volume: str
    stock: Stock
    runs: int

    @property
    def workspace(self) -> Path:
        return self.folder / "project"

    @property
    def pi(self) -> list[str]:
        return self.pi_in(self.workspace)

    @staticmethod
    def pi_in(workspace: Path) -> list[str]:
        """pi, until it has its tools."""
        probe = str(workspace / "has-tools.mjs")
        return ["env", "PI_OFFLINE=1", "PI_TELEMETRY=0", "pi", "--no-session", "-e", probe, "-p", "/has-tools"]

    @property
    def warm_pi(self) -> list[str]:
        return ["docker", "exec", "--user=developer", self.container, *self.pi]

    @property
    def stock_warm_pi(self) -> list[str]:
        return ["docker", "exec", "--user=node", self.stock.container, *self.pi]


@contextmanager
def running_bench(runs: int) -> Iterator[Bench]:
    for code in (
        resources.HOST_SIDE,
        resources.ENTRY,
        resources.SSH,
        resources.CHECKS,
    ):  # as pip does for an installed pibox
        compileall.compile_dir(code, quiet=1)
    with tempfile.TemporaryDirectory(prefix="pibox-bench-") as temporary:
        folder = Path(temporary).resolve()
        shutil.copytree(HERE, folder / "project", ignore=shutil.ignore_patterns("*.py", "__pycache__"))
        os.environ.update(PIBOX_CONFIG=f"{folder}/project/pibox.toml", XDG_STATE_HOME=f"{folder}/state")
        with chdir(folder / "project"), stock_pi(folder / "project") as stock:
            run(["git", "init", "--quiet"])
            up = json.loads(subprocess.run([PIBOX, "up", "--json"], stdout=subprocess.PIPE, check=True).stdout)
            try:
                yield Bench(folder, up["image"]["tag"], up["container"]["name"], up["volume"]["name"], stock, runs)
            finally:
                run([PIBOX, "down", "--snapshots"])
                run(["docker", "volume", "rm", up["volume"]["name"]])
