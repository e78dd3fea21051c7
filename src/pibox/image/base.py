"""The base image: found, pinned, and checked before anything is installed on it."""

import logging
import re
from dataclasses import dataclass
from typing import Any

from pibox import engine
from pibox.errors import BadInput, StepFailed
from pibox.image import bootstrap
from pibox.lock.file import BasePin
from pibox_entry.vendor.npm import OLDEST_NODE

log = logging.getLogger(__name__)
PULL_TIME = 1800


@dataclass(frozen=True)
class Base:
    name: str
    identity: str  # the registry's digest, else this engine's image id
    pinned: bool

    @property
    def reference(self) -> str:
        return f"{self.name.partition('@')[0]}@{self.identity}" if self.pinned else self.name

    @property
    def pin(self) -> BasePin | None:
        return BasePin(image=self.name, digest=self.identity) if self.pinned else None


def known_base(name: str, pin: BasePin | None) -> Base | None:
    """Without fetching anything."""
    if pin and pin.image == name:
        return Base(name, pin.digest, pinned=True)
    image = engine.inspect("image", name)
    return _describe(name, image) if image else None


def obtain_base(name: str, pin: BasePin | None, *, refresh: bool = False) -> Base:
    base = known_base(name, pin)
    if base and not (refresh and base.pinned):
        return base
    _fetch(name)
    return _describe(name, engine.inspect("image", name) or {})


def make_usable(base: Base) -> None:
    if not engine.inspect("image", base.reference):
        _fetch(base.reference)
    script = "node --version || echo none; command -v npm apt-get >/dev/null && command -v apt-get"
    options = ["--rm", "--pull=never", "--network=none", "--entrypoint=/bin/sh"]
    done = engine.run("run", *options, base.reference, "-c", script, timeout=120)
    said = done.stdout.decode("utf-8", "replace")
    version = re.match(r"v(\d+)\.(\d+)\S*", said)
    if version and (int(version[1]), int(version[2])) >= OLDEST_NODE and not done.returncode:
        return
    engine.require()
    found = f"Node {version[0]}" if version else "no Node"
    found += ", and no npm or apt-get" if done.returncode else ""
    raise BadInput(
        "base-unusable",
        f"The base image {base.name} has {found}. pi needs Node {'.'.join(map(str, OLDEST_NODE))} or later, "
        "on Debian or Ubuntu. Nothing was installed.",
        'Set image.base to such an image, for example "node:24-trixie-slim".',
    )


def _describe(name: str, image: dict[str, Any]) -> Base:
    repository = re.sub(r"^docker\.io/(library/)?|(:[^/@]+)?(@.*)?$", "", name)
    digests = [
        entry.partition("@")[2]
        for entry in image.get("RepoDigests") or []
        if re.match(rf"(docker\.io/(library/)?)?{re.escape(repository)}@", entry)
    ]
    if "@" in name:
        digests = [name.partition("@")[2]]
    if digests and name != bootstrap.NAME:
        return Base(name, digests[0], pinned=True)
    return Base(name, image["Id"], pinned=False)


def _fetch(reference: str) -> None:
    if reference == bootstrap.NAME:
        bootstrap.bootstrap()
        return
    log.info("Pulling %s", reference)
    done = engine.run("pull", "--quiet", reference, timeout=PULL_TIME)
    if done.returncode:
        engine.require()
        raise StepFailed(
            "base-unreachable",
            f"The base image {reference} cannot be pulled: {engine.complaint(done)}",
            f"Check image.base. With no way to an image registry, set PIBOX_BASE={bootstrap.NAME}.",
        )
