"""What a real PostgreSQL adds to the start of a box."""

import json
from collections.abc import Iterator

from benchmarks.bench import PIBOX, Bench
from benchmarks.measure import Row, medians, run
from devtools.postgres import postgres_image, postgres_service


def measure(bench: Bench) -> Iterator[Row]:
    project = bench.folder / "with-service"
    run(["cp", "-R", bench.workspace, project])
    (project / "pibox.local.toml").write_text(postgres_service(postgres_image()))
    there = ["env", f"PIBOX_CONFIG={project}/pibox.toml", str(PIBOX)]

    def both_down() -> None:
        run([*there, "down"])
        run([PIBOX, "down"])

    up = json.loads(run([*there, "up", "--json"]))
    try:
        both_down()
        times = medians({"plain": [PIBOX, "up"], "service": [*there, "up"]}, bench.runs, both_down)
        yield Row("A start with one ready service", times["service"], 2, "a plain one", times["plain"])
    finally:
        run([*there, "down"])
        run(["docker", "volume", "rm", up["volume"]["name"], up["services"][0]["volume"]])
        run([PIBOX, "up"])
