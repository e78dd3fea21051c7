"""The floor: the same pi and packages on the same base, installed with npm and `pi install`, without pibox."""

import os
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import run

# The last line makes the copy from which the hand-made recipe registers its packages.
INSTALL = """
apt-get update -qq && apt-get install -qq --no-install-recommends ca-certificates fd-find git jq ripgrep
npm install --global --prefix /usr/local --ignore-scripts "@earendil-works/pi-coding-agent@$1"
shift
export HOME=/home/node
mkdir -p ~/.pi/agent && echo '{"extensions": ["-builtin:mcp"]}' >~/.pi/agent/settings.json
for source; do pi install "$source"; done
chown -R node: ~ && rm -rf /tmp/*
cp -R ~/.pi/agent/npm /opt/packages
"""


class Stock(NamedTuple):
    image: str
    container: str  # a running one of that image, with the workspace
    online: str  # another, which can reach npm


@contextmanager
def stock_pi(workspace: Path) -> Iterator[Stock]:
    config = tomllib.loads((workspace / "pibox.toml").read_text("utf-8"))
    versions = [config["pi"]["version"], *(package["source"] for package in config["packages"].values())]
    name = f"stock-pi-{os.urandom(4).hex()}"
    install = [*_way_to_npm(), "--env=PI_TELEMETRY=0", os.environ["PIBOX_BASE"], "sh", "-ec", INSTALL, "sh", *versions]
    try:
        run(["docker", "run", f"--name={name}", "--network=host", *install])
        unset = ["--change=ENV NODE_EXTRA_CA_CERTS= NPM_CONFIG_USERCONFIG="]
        run(["docker", "commit", *unset, name, name])
    finally:
        run(["docker", "rm", "--force", name])
    try:
        in_workspace = [f"--volume={workspace}:{workspace}", f"--workdir={workspace}"]
        run(["docker", "run", "--detach", f"--name={name}", *in_workspace, name, "sleep", "infinity"])
        online = [f"--name={name}-online", "--network=host", *_way_to_npm()]
        run(["docker", "run", "--detach", *online, name, "sleep", "infinity"])
        yield Stock(name, name, f"{name}-online")
    finally:
        run(["docker", "rm", "--force", name, f"{name}-online"])
        run(["docker", "rmi", name])


def _way_to_npm() -> Iterator[str]:
    """Yields the options that lend a container this machine's npm config and certificates."""
    npmrc = os.environ.get("NPM_CONFIG_USERCONFIG") or Path.home() / ".npmrc"
    for variable, file in (("NPM_CONFIG_USERCONFIG", npmrc), ("NODE_EXTRA_CA_CERTS", os.getenv("NODE_EXTRA_CA_CERTS"))):
        if file and Path(file).is_file():
            yield from (f"--volume={file}:/run/{variable}:ro", f"--env={variable}=/run/{variable}")
