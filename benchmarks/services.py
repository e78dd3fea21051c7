"""What a real PostgreSQL, or box.docker, adds to the start of a box.

A start with `docker = true`: `up` after `down`, as a user other than root, until the API takes requests. Podman
  itself starts with the first one. Without the key, no container, mount or tool is added.
"""

import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import PIBOX, Bench
from benchmarks.measure import Row, medians, run
from devtools.postgres import postgres_image, postgres_service

UID = 54321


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


def with_docker(bench: Bench) -> Iterator[Row]:
    """box.docker is not for root, so root measures both sides as another user, who may still read pibox's files."""
    user = ["env"]
    with tempfile.TemporaryDirectory(prefix="pibox-bench-") as folder:
        for name, config in (("plain", ""), ("docker", "[box]\ndocker = true\n")):
            run(["cp", "-R", bench.workspace, f"{folder}/{name}"])
            Path(folder, name, "pibox.local.toml").write_text(config)
        if not os.getuid():
            run(["chown", "-R", f"{UID}:{UID}", folder])
            engine = os.stat(os.environ.get("DOCKER_HOST", "/var/run/docker.sock").removeprefix("unix://")).st_gid
            reading = ["--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
            user = ["setpriv", f"--reuid={UID}", f"--regid={UID}", f"--groups={engine}", *reading, "env"]
        user += [f"HOME={folder}/home", f"XDG_STATE_HOME={folder}/state"]
        plain, docker = (
            [*user, f"PIBOX_CONFIG={folder}/{name}/pibox.toml", str(PIBOX)] for name in ("plain", "docker")
        )

        def both_down() -> None:
            run([*plain, "down"])
            run([*docker, "down"])

        try:
            for each in (plain, docker):
                run([*each, "trust"])
                run([*each, "up"])
            times = medians({"plain": [*plain, "up"], "docker": [*docker, "up"]}, bench.runs, both_down)
            yield Row("A start with `docker = true`", times["docker"], 1.5, "a plain one", times["plain"])
        finally:
            for each in (plain, docker):
                run([*each, "down", "--volume", "--snapshots"])
