"""Adding a tool must reinstall no package, and adding a package must reinstall no tool.

Installed again: The build steps that install a package or a tool and were not cached, apart from the new one.
"""

import json
import re
import subprocess
import time
from collections.abc import Iterator
from math import inf

from benchmarks.bench import Bench
from benchmarks.measure import Row, run
from benchmarks.scale import workspace
from pibox.verify.probe import SUPPORTED_PI


def measure(bench: Bench) -> Iterator[Row]:
    folder, images = bench.folder / "tools", list[str]()
    pibox = workspace(bench, folder, ["first", "second"])
    with_both = (folder / "pibox.toml").read_text()
    with_one = with_both.partition("[packages.second]")[0]

    def build(config: str) -> tuple[float, list[str]]:
        """Returns the time, and what was installed. A step that the builder has cached prints nothing."""
        (folder / "pibox.toml").write_text(config)
        began = time.perf_counter()
        done = subprocess.run([*pibox, "build", "--json"], capture_output=True, text=True, check=True)
        images.append(json.loads(done.stdout)["image"]["tag"])
        return time.perf_counter() - began, re.findall(r"(?m)^Installing (.*)", done.stderr)

    try:
        build(f'{with_one}[tools]\npython = "3.12"\n')
        tools = '[tools]\npython = "3.12"\nuv = "*"\n'
        for what, config, new in (("tool", with_one, "the tool uv"), ("package", with_both, "second")):
            seconds, installed = build(config + tools)
            again = [each for each in installed if each != new]
            yield Row(f"Installed again when a {what} is added", len(again), 0, unit="steps")
            yield Row(f"The build that adds a {what}", seconds, inf, unit="s")
        versions = [f"--pi={each}" for each in SUPPORTED_PI]
        said = subprocess.run([*pibox, "build", *versions], capture_output=True, text=True, check=True).stderr
        again = re.findall(r"(?m)^Installing (?:first|second|the tool)", said.split("Proving", 2)[2])
        yield Row("Installed again for a further version in `build --pi`", len(again), 0, unit="steps")
    finally:
        run(["docker", "rmi", *images])
