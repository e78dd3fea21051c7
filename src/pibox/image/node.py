"""The Node that pibox adds for pi, if the base image has none that is new enough."""

import gzip
import tarfile

from pibox.core.content import Content
from pibox.core.errors import StepFailed
from pibox.system import conda
from pibox.system.engine import Engine

FOLDER = "/usr/local/lib/pibox/node"
PLATFORMS = {"amd64": "linux-64", "arm64": "linux-aarch64", "ppc64le": "linux-ppc64le"}


def conda_platform(engine: Engine, platform: str | None = None) -> str:
    """Returns conda's name for a platform such as linux/arm64, by default the engine's."""
    architecture = platform.split("/")[1] if platform else engine.info.architecture
    if architecture not in PLATFORMS:
        hint = "Leave out [tools], and use a base image that has Node, such as the default one."
        raise StepFailed("platform", f"conda-forge has no programs for linux/{architecture}.", hint)
    return PLATFORMS[architecture]


def node_context(engine: Engine, *, is_needed: bool, platform: str | None = None) -> dict[str, Content]:
    """Returns the part of a build context that images/system.Dockerfile.j2 unpacks into FOLDER."""
    if not is_needed:
        return {"node.tar.gz": gzip.compress(tarfile.TarInfo("not-needed").tobuf() + bytes(1024), mtime=0)}
    there = conda_platform(engine, platform)
    return {"node.tar.gz": conda.archive("Node", there, conda.oldest_system(there), "nodejs=24")}
