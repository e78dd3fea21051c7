"""Runs the groups of measurements, and holds each against its target."""

import math
import os
import platform

from benchmarks import (
    changes,
    checkpoints,
    cluster,
    commands,
    cost,
    first_start,
    hosts,
    scale,
    seal,
    services,
    ssh,
    starting,
    tools,
    unattended,
    usage,
    volumes,
)
from benchmarks.bench import running_bench
from benchmarks.measure import Row
from pibox.core.errors import BadInput, StepFailed
from pibox.system.console import Result, tell
from pibox.system.engine import engine_on
from pibox.system.machine import HERE

GROUPS = {
    "first-start": first_start.measure,
    "changes": changes.measure,
    "starting": starting.measure,
    "commands": commands.measure,
    "cost": cost.measure,
    "checkpoints": checkpoints.measure,
    "unattended": unattended.measure,
    "compare": unattended.comparing,
    "ssh": ssh.measure,
    "volumes": volumes.measure,
    "hosts": hosts.measure,
    "usage": usage.measure,
    "seal": seal.measure,
    "services": services.measure,
    "docker": services.with_docker,
    "tools": tools.measure,
    "scale": scale.measure,
    "cluster": cluster.measure,
}


def benchmark(only: list[str], runs: int) -> Result:
    if unknown := set(only) - set(GROUPS):
        raise BadInput("usage", f"There is no group {unknown.pop()}.", f"Choose from: {', '.join(GROUPS)}")
    rows: list[Row] = []
    with running_bench(runs) as bench:
        for name in only or GROUPS:
            tell(f"Measuring: {name}")
            for row in GROUPS[name](bench):
                tell(_line(row))
                rows.append(row)
    docker = engine_on(HERE).run("version", "--format={{.Server.Version}}").text
    heading = f"{os.cpu_count()} cores, {platform.machine()}, Docker {docker}, medians of at least {runs} runs\n"
    lines = [heading, "| What | pibox | Compared with | Ratio | Target |", "|---|---|---|---|---|", *map(_line, rows)]
    missed = [row.what for row in rows if not row.met]
    return Result("\n".join(lines), error=StepFailed("bench", f"Missed: {'; '.join(missed)}.") if missed else None)


def _line(row: Row) -> str:
    """Returns a row of the table in docs/background/speed.md."""
    cells = [
        f"{row.value:.{int(0 < row.value < 10)}f} {row.unit}",
        "",
        "",
        f"{row.limit:g} {row.unit}" if math.isfinite(row.limit) else "",
    ]
    if row.peer:
        ratio, limit = row.value / row.peer_value, f"{row.limit:.3g}" if math.isfinite(row.limit) else ""
        cells = [f"{row.value:.3g} s", f"{row.peer}, {row.peer_value:.3g} s", f"{ratio:.2f}", limit]
    cells[-1] += "" if row.met else ", missed"
    return f"| {' | '.join([row.what, *cells])} |".replace("  ", " ")
