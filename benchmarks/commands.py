"""The commands on a running box.

A terminal and its channel: `exec` on a terminal minus `exec` without one, less the same difference for `docker exec`.
  A figure below zero is noise.
A planted git setting: A program in the box appends an alias to `.git/config`, and reads the file every millisecond
  until the alias is gone.
"""

import json
import sys
from collections.abc import Iterator

from benchmarks.bench import PIBOX, Bench
from benchmarks.measure import Command, Row, container_mib, medians, peak_mib, run
from devtools.programs import devcontainer

ON_A_TERMINAL = """
import os, pty, sys
os.dup2(os.pipe()[0], 0)
sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))
"""
PLANT = """
import time
def plant(number):
    time.sleep(0.1 + number % 7 / 100)
    line, began = f"a{number} = !true\\n", time.monotonic()
    with open(".git/config", "a") as config:
        config.write(f"[alias]\\n{line}")
    while line in (each.lstrip() for each in open(".git/config")):
        time.sleep(0.001)
    return time.monotonic() - began
print(max(map(plant, range(50))) * 1000)
"""


def measure(bench: Bench) -> Iterator[Row]:
    times = medians({"warm": bench.stock_warm_pi, "verify": [PIBOX, "verify"]}, bench.runs)
    yield Row("verify", times["verify"], 1.5, "a stock warm pi", times["warm"])

    through: Command = [PIBOX, "pi", *bench.pi[bench.pi.index("pi") + 1 :]]
    times = medians({"warm": bench.stock_warm_pi, "pi": through}, bench.runs * 2)
    yield Row("pibox pi", times["pi"], 1.2, "a stock warm pi", times["warm"])
    run([PIBOX, "recreate"])
    beside = run(["docker", "ps", "--quiet", f"--filter=label=dev.pibox.guard={bench.container}"]).split()
    yield Row("An idle box with its guard and keeper", sum(map(container_mib, [bench.container, *beside])), 25)
    slowest = float(run([PIBOX, "exec", "--", "python3", "-c", PLANT]))
    yield Row("A planted git setting is gone, slowest of 50", slowest, 100, unit="ms")
    run([PIBOX, "trust"])

    floor = ["docker", "exec", bench.stock.container, "true"]
    times = medians({"floor": floor, "exec": [PIBOX, "exec", "--", "true"]}, bench.runs * 3)
    yield Row("exec -- true", times["exec"], 2.2, "docker exec true", times["floor"])

    yield from _channel(bench)

    peer = _devcontainer_up(bench)
    container = json.loads(run(peer))["containerId"]
    try:
        times = medians({"peer": peer, "up": [PIBOX, "up"]}, bench.runs)
    finally:
        run(["docker", "rm", "--force", container])
    yield Row("up with nothing to do", times["up"], 0.5, "devcontainer up", times["peer"])

    commands = (["verify"], ["build"], ["recreate"], ["status"], ["up"], ["exec", "--", "true"])
    yield Row("Peak memory of a host command", max(peak_mib([PIBOX, *words]) for words in commands), 120)


def _channel(bench: Bench) -> Iterator[Row]:
    """A terminal costs the engine something too, which is taken off."""
    on_a_terminal = [sys.executable, "-IS", "-c", ON_A_TERMINAL]
    for command in (["true"], ["sleep", "1"]):  # the channel opens only during the second
        ours: Command = [PIBOX, "exec", "--", *command]
        theirs = [bench.container, *command]
        commands: dict[str, Command] = {"ours": ours, "ours with": [*on_a_terminal, *ours]}
        commands["theirs"] = ["docker", "exec", *theirs]
        commands["theirs with"] = [*on_a_terminal, "docker", "exec", "--interactive", "--tty", *theirs]
        times = medians(commands, bench.runs * 2)
        added = times["ours with"] - times["ours"] - (times["theirs with"] - times["theirs"])
        yield Row(f"A terminal and its channel add to exec -- {' '.join(command)}", added * 1000, 30, unit="ms")


def _devcontainer_up(bench: Bench) -> Command:
    folder = bench.folder / "devcontainer"
    folder.mkdir()
    (folder / ".devcontainer.json").write_text(json.dumps({"image": bench.stock.image}))
    return [*devcontainer(), "up", f"--workspace-folder={folder}"]
