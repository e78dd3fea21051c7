"""From `docker run` until the box is ready, and until pi has its tools."""

import os
from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.measure import PEAK, Row, medians, run


def measure(bench: Bench) -> Iterator[Row]:
    name = f"{bench.container}-new"
    docker_run = ["docker", "run", f"--name={name}"]
    ids = [f"--env=PIBOX_UID={os.getuid()}", f"--env=PIBOX_GID={os.getgid()}"]
    fresh = [*docker_run, *ids, "--volume=/home/developer"]
    with_probe = [*fresh, f"--volume={bench.workspace}:{bench.workspace}", f"--workdir={bench.workspace}"]

    def remove() -> None:
        run(["docker", "rm", "--force", "--volumes", name])

    floor, ready = (
        [*docker_run, bench.stock.image, "true"],
        [*fresh, bench.image, "test", "-e", "/dev/shm/pibox/ready"],
    )
    times = medians({"floor": floor, "ready": ready}, bench.runs, remove)
    yield Row("Start on a fresh volume until ready", times["ready"], 2, "docker run true", times["floor"])

    new = [*with_probe, bench.image, *bench.pi]
    commands = {"stock": bench.stock_warm_pi, "warm": bench.warm_pi, "new": new}
    times = medians(commands, bench.runs * 3, remove)
    yield Row("A warm pi in a box", times["warm"], 0.7, "a stock warm pi", times["stock"])
    yield Row("New container until pi has its tools", times["new"], 1.0, "a stock warm pi", times["stock"])

    recipe = [*with_probe, bench.stock.image, "sh", str(bench.workspace / "recipe.sh"), *bench.pi]
    times = medians({"new": new, "recipe": recipe}, bench.runs, remove)
    yield Row("New container until pi has its tools", times["new"], 0.2, "the hand-made recipe", times["recipe"])

    entrypoint = ["--entrypoint=/usr/bin/python3", bench.image, "-IS", "-c", PEAK, "/opt/pibox/bin/entrypoint", "true"]
    yield Row("Peak memory of the entrypoint", float(run([*fresh, "--rm", *entrypoint])), 30)
