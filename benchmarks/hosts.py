"""A native set-up with nothing to do, over a slow link, beside pyinfra."""

import getpass
import json
import os
import shutil
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.bench import HERE, PIBOX, Bench
from benchmarks.measure import Command, Row, medians, run
from benchmarks.sshd import sshd_in
from devtools.wire import Wire

ROUND_TRIP = 0.05
PYINFRA = "pyinfra>=3,<4"
CONVERGE = """import sys; sys.path.append("{code}"); from pibox_entry import converge, manifest, places
wanted = manifest.read_manifest("{root}/current/opt/pibox/manifest.json")
assert converge.converge(wanted, places.Places.of_this_user()) == ([], [], [])"""


def measure(bench: Bench) -> Iterator[Row]:
    home, workspace = bench.folder / "far", bench.folder / "remote"
    shutil.copytree(bench.workspace, workspace)
    with sshd_in(home) as port:
        wire = Wire(port)
        known = f"[127.0.0.1]:{wire.port} {(home / 'host.pub').read_text()}"
        (home / "known").write_text(known)
        lines = ["HostName 127.0.0.1", f"Port {wire.port}", f"User {getpass.getuser()}", f"IdentityFile {home}/key"]
        (home / "config").write_text("\n  ".join(["Host far", *lines, f"UserKnownHostsFile {home}/known"]))
        with (workspace / "pibox.toml").open("a") as config:
            config.write(f'[hosts.far]\nssh_config = "{home}/config"\nnative = true\n')
        pibox: Command = ["env", f"PIBOX_CONFIG={workspace}/pibox.toml", PIBOX]
        run([*pibox, "trust"])
        peer = _pyinfra(home, json.loads(run([*pibox, "setup", "--host", "far", "--json"])))
        wire.round_trip = ROUND_TRIP
        commands: dict[str, Command] = {
            "up": [*pibox, "up", "--host", "far"],
            "peer": peer,
            "floor": ["ssh", "-F", home / "config", "far", ":"],
        }
        times = medians(commands, bench.runs)
    what = "up --host with nothing to do, at 50 ms"
    yield Row(what, times["up"], 1 / 3, "pyinfra", times["peer"])
    yield Row(what, times["up"], float("inf"), "one ssh command", times["floor"])


def _pyinfra(home: Path, set_up: dict[str, Any]) -> Command:
    tools = Path(sys.prefix, "pyinfra")
    if not (tools / "bin/pyinfra").exists():
        run([sys.executable, "-m", "venv", tools])
        run([tools / "bin/python", "-m", "pip", "install", "--quiet", PYINFRA])
    root, uploads = Path(set_up["native"]["root"]), list((home / ".cache/pibox/uploads").iterdir())
    code = next(file for file in uploads if zipfile.is_zipfile(file))
    given = {
        "root": str(root),
        "workspace": set_up["workspace"],
        "uploads": {shutil.copy(file, home): str(file) for file in uploads},
        "installed": [
            str(file)
            for found in ("programs/*/bin/node", "programs/*/bin/rg", "store/*/.done")
            for file in root.glob(found)
        ],
        "generation": os.readlink(root / "current"),
        "converge": CONVERGE.format(code=code, root=root),
    }
    (home / "deploy.py").write_text(f"GIVEN = {given!r}\n{(HERE / 'pyinfra-deploy.txt').read_text()}")
    data = [f"--data=ssh_config_file={home}/config", f"--data=ssh_known_hosts_file={home}/known"]
    return ["env", f"HOME={home}", tools / "bin/pyinfra", "--yes", *data, "@ssh/far", home / "deploy.py"]
