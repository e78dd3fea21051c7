"""A repeated SSH command beside a cold one, and what the sidecar adds to a start.

ssh: Timed inside a box, against an sshd on loopback. The sidecar's part is the time that writing it adds to the
  entrypoint.
"""

import getpass
import json
import os
from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.measure import Row, run
from benchmarks.sshd import sshd_in

# Timed in the box, since a `docker exec` around each command would be most of the figure.
IN_BOX = """
import json, statistics, subprocess, sys, time
def seconds(command):
    began = time.perf_counter()
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began
commands = json.loads(sys.argv[1])
rounds = [[seconds(command) for command in commands] for _ in range(int(sys.argv[2]) + 1)][1:]
print(json.dumps([statistics.median(times) for times in zip(*rounds)]))
"""
HOST = "Host h{}\n  HostName 127.0.0.1\n  Port {}\n  User {}\n  IdentityFile ~/.ssh/key\n  UseKeychain yes\n"
IMPORTS = "import sys; sys.path.append('/opt/pibox/lib'); import pibox_entry.converge, signal"
SIDECAR = f"{IMPORTS}; from pibox_ssh import sidecar, spec; sidecar.make_sidecar(spec.Layout('/home/developer'))"


def measure(bench: Bench) -> Iterator[Row]:
    folder = bench.folder / "ssh"
    with sshd_in(folder) as port:

        def in_box(hosts: int, *commands: list[str]) -> list[float]:
            config = "".join(HOST.format(number, port, getpass.getuser()) for number in range(hosts))
            (folder / "config").write_text(config)
            options = [f"--env=PIBOX_UID={os.getuid()}", f"--env=PIBOX_GID={os.getgid()}", "--network=host"]
            options += ["--rm", f"--volume={folder}:/run/pibox/ssh-dir:ro"]
            timer = ["python3", "-c", IN_BOX, json.dumps(commands), str(bench.runs * 2)]
            return list(json.loads(run(["docker", "run", *options, bench.image, *timer])))

        cold, repeated = in_box(1, ["ssh", "-o", "ControlPath=none", "h0", "true"], ["ssh", "h0", "true"])
        yield Row("A repeated ssh command", repeated, 0.1, "a cold one", cold)
        for hosts, limit in ((20, 100), (1000, 1000)):
            without, with_sidecar = in_box(hosts, ["python3", "-IS", "-c", IMPORTS], ["python3", "-IS", "-c", SIDECAR])
            yield Row(
                f"The sidecar's part of a start, {hosts:,} hosts", (with_sidecar - without) * 1000, limit, unit="ms"
            )
