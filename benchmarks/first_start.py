"""From a base image with nothing cached until pi has its tools, beside the Docker recipe in pi's own manual."""

import os
import shutil
import statistics
import tomllib
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import PIBOX, Bench
from benchmarks.measure import Command, Row, run, seconds

ROUNDS = 3
# docs/containerization.md of pi, with this machine's way to npm, and with `pi install` for each package.
RECIPE = """
FROM {base}
RUN apt-get update && apt-get install -y --no-install-recommends bash ca-certificates git ripgrep \\
  && rm -rf /var/lib/apt/lists/*
COPY npmrc certificates /etc/way-to-npm/
ENV NPM_CONFIG_USERCONFIG=/etc/way-to-npm/npmrc NODE_EXTRA_CA_CERTS=/etc/way-to-npm/certificates
RUN npm install -g --prefix /usr/local --ignore-scripts @earendil-works/pi-coding-agent@{pi}
{installs}
"""


def measure(bench: Bench) -> Iterator[Row]:
    with_packages = (bench.workspace / "pibox.toml").read_text("utf-8")
    for what, config, target in (
        ("no package", with_packages.partition("[packages]")[0], 1.25),
        ("eight packages", with_packages, 1.0),
    ):
        rounds = [(_ours(bench, config), _recipe(bench, config)) for _ in range(min(bench.runs, ROUNDS))]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        yield Row(f"First start, {what}", ours, target, "pi's Docker recipe", theirs)


def _new_base(folder: Path) -> str:
    """Returns the base with one more file, so that the builder has no step cached for it."""
    name = f"pibox-bench-base:{os.urandom(4).hex()}"
    (folder / "Dockerfile").write_text(f"FROM {os.environ['PIBOX_BASE']}\nRUN echo {name} >/etc/benchmark\n")
    run(["docker", "build", f"--tag={name}", folder])
    return name


def _with_its_tools(config: str) -> list[str]:
    return [] if "[packages]" in config else ["env", "NO_PACKAGES=1"]


def _ours(bench: Bench, config: str) -> float:
    (project := bench.folder / "first/project").mkdir(parents=True)
    base, home = _new_base(project.parent), project.parent
    (project / "pibox.toml").write_text(config)
    shutil.copy(bench.workspace / "has-tools.mjs", project)
    folders = [f"XDG_{kind}_HOME={home}/{kind}" for kind in ("STATE", "CACHE", "DATA")]
    pibox: Command = ["env", "-C", project, "-u", "PIBOX_CONFIG", f"PIBOX_BASE={base}", *folders, PIBOX]
    images = set(run(["docker", "images", "--format={{.Repository}}:{{.Tag}}", "pibox"]).split())
    try:
        return seconds([*pibox, "exec", "--", *_with_its_tools(config), *bench.pi_in(project)])
    finally:
        run([*pibox, "uninstall", "--yes"])
        new = set(run(["docker", "images", "--format={{.Repository}}:{{.Tag}}", "pibox"]).split()) - images
        run(["docker", "rmi", base, *new])
        shutil.rmtree(home)


def _recipe(bench: Bench, config: str) -> float:
    (folder := bench.folder / "recipe").mkdir()
    base, wanted = _new_base(folder), tomllib.loads(config)
    installs = "\n".join(f"RUN pi install {each['source']}" for each in wanted.get("packages", {}).values())
    installs += """\nRUN cd ~/.pi/agent && sed -i '1a "extensions": ["-builtin:mcp"],' settings.json""" * bool(installs)
    (folder / "Dockerfile").write_text(RECIPE.format(base=base, pi=wanted["pi"]["version"], installs=installs))
    npmrc = os.environ.get("NPM_CONFIG_USERCONFIG") or Path.home() / ".npmrc"
    for name, file in (("npmrc", npmrc), ("certificates", os.getenv("NODE_EXTRA_CA_CERTS", ""))):
        (folder / name).write_bytes(Path(file).read_bytes() if Path(file).is_file() else b"")
    in_workspace = [f"--volume={bench.workspace}:{bench.workspace}", f"--workdir={bench.workspace}"]
    try:
        build: Command = ["docker", "build", "--network=host", f"--tag={base}-pi", folder]
        return seconds(
            build, ["docker", "run", "--rm", *in_workspace, f"{base}-pi", *_with_its_tools(config), *bench.pi]
        )
    finally:
        run(["docker", "rmi", "--force", f"{base}-pi", base])
        shutil.rmtree(folder)
