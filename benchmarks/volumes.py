"""A volume of 100,000 files and 2 GiB: a start on it, and its backup."""

import os
from collections.abc import Iterator

from benchmarks.bench import PIBOX, Bench
from benchmarks.measure import Row, medians, peak_mib, run

FILL = """
import os
for number in range(100_000):
    folder = os.path.expanduser(f"~/{'.pi/agent/sessions' if number % 2 else '.cache'}/--folder-{number % 1000}--")
    os.makedirs(folder, exist_ok=True)
    with open(f"{folder}/{number}.jsonl", "wb") as file:
        file.write(os.urandom(21_475))
"""


def measure(bench: Bench) -> Iterator[Row]:
    run([PIBOX, "exec", "--", "python3", "-c", FILL])
    os.sync()
    name, ready = f"{bench.container}-new", [bench.image, "test", "-e", "/dev/shm/pibox/ready"]
    start = ["docker", "run", f"--name={name}", f"--env=PIBOX_UID={os.getuid()}", f"--env=PIBOX_GID={os.getgid()}"]
    used = f"--volume={bench.volume}:/home/developer"
    starts = {"fresh": [*start, "--volume=/home/developer", *ready], "used": [*start, used, *ready]}
    times = medians(starts, bench.runs * 2, lambda: run(["docker", "rm", "--force", "--volumes", name]))
    yield Row("Start on a volume of 100,000 files", times["used"], 1.2, "a fresh one", times["fresh"])

    file = bench.folder / "backup.tar"

    def discard() -> None:
        file.unlink()
        os.sync()

    tar = ["docker", "run", "--rm", "--network=none", "--log-driver=none", f"{used}:ro", bench.stock.image, "tar"]
    plain = ["sh", "-c", 'exec "$@" >"$0"', str(file), *tar, "-cf-", "-C", "/home/developer", "."]
    backup = [str(PIBOX), "backup", "--to", str(file)]
    times = medians({"tar": plain, "backup": backup}, max(3, bench.runs // 3), discard)
    yield Row("backup of 2 GiB", times["backup"], 1.5, "tar in a container", times["tar"])
    yield Row("Peak memory of that backup", peak_mib(backup), 120)
    discard()
