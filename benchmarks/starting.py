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
    with_probe = [*fresh, f"--volume={bench.workspace}:{bench.workspace}"]

    def remove() -> None:
        run(["docker", "rm", "--force", "--volumes", name])

    floor, ready = (
        [*docker_run, "--entrypoint=true", bench.image],
        [*fresh, bench.image, "test", "-e", "/dev/shm/pibox/ready"],
    )
    times = medians({"floor": floor, "ready": ready}, bench.runs, remove)
    yield Row("Start on a fresh volume until ready", times["ready"], 2, "docker run true", times["floor"])

    # The recipe gets the same image, and so the same packages, with its own entrypoint in place of pibox's.
    recipe = [*with_probe, "--entrypoint=sh", bench.image, str(bench.workspace / "recipe.sh"), *bench.pi]
    times = medians(
        {"warm": bench.warm_pi, "new": [*with_probe, bench.image, *bench.pi], "recipe": recipe}, bench.runs, remove
    )
    yield Row("New container until pi has its tools", times["new"], 1.6, "a warm pi", times["warm"])
    yield Row("New container until pi has its tools", times["new"], 0.2, "the hand-made recipe", times["recipe"])

    entrypoint = ["--entrypoint=/usr/bin/python3", bench.image, "-IS", "-c", PEAK, "/opt/pibox/bin/entrypoint", "true"]
    yield Row("Peak memory of the entrypoint", float(run([*fresh, "--rm", *entrypoint])), 30)
