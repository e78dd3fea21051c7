"""Finds, pins and checks the base image."""

import hashlib
import logging
import re
from contextlib import suppress
from dataclasses import dataclass

from pibox.core.advice import advise
from pibox.core.errors import BadInput, StepFailed, Unreachable
from pibox.core.files import write_atomically
from pibox.core.inputs import digest_of
from pibox.core.paths import cache_folder
from pibox.image import bootstrap
from pibox.project.lock.file import BasePin
from pibox.project.pinning import BASE
from pibox.system.engine import Engine, owned
from pibox.system.engine.objects import Image
from pibox.system.engine.spec import ContainerSpec
from pibox_entry.vendor.npm import OLDEST_NODE

log = logging.getLogger(__name__)
ASK_TIME = 60
ENGINE_FAILED = 125  # what `docker run` exits with when the fault is not the container's


@dataclass(frozen=True)
class Base:
    name: str
    identity: str  # the registry's digest, else this engine's image id
    pinned: bool
    unconfirmed_digest: bool = False  # whether a registry may have `identity` as a digest
    dockerfile: str = ""  # the project's own, if the image was built from that

    @property
    def reference(self) -> str:
        return f"{self.name.partition('@')[0]}@{self.identity}" if self.pinned else self.name

    @property
    def pin(self) -> BasePin | None:
        return BasePin(image=self.name, digest=self.identity) if self.pinned else None


def known_base(engine: Engine, name: str, pin: BasePin | None) -> Base | None:
    """Returns the base if it is pinned or present. It pulls nothing."""
    if pin and pin.image == name:
        return Base(name, pin.digest, pinned=True)
    image = engine.api.image(name)
    return _describe(name, image) if image else None


def obtain_base(engine: Engine, name: str, pin: BasePin | None, *, refresh: bool = False, key: str = BASE) -> Base:
    """`key` is the pin's name for `pibox lock --package`."""
    base = known_base(engine, name, pin)
    if not base or (refresh and base.pinned):
        _fetch(engine, name)
        base, refresh = _describe(name, _present(engine, name)), True
    if base.unconfirmed_digest and _registry_has(engine, base, key, ask_again=refresh):
        return Base(name, base.identity, pinned=True)
    if base.pinned and (refresh or base.pin != pin) and "@" not in name and engine.program == "podman":
        return Base(name, _index_digest(engine, name) or base.identity, pinned=True)
    return base


def _index_digest(engine: Engine, name: str) -> str | None:
    """Podman lists two digests for an image. The lock needs that of the index, which serves every architecture."""
    for digest in _digests(name, _present(engine, name).digests):
        reference = f"{re.sub(r':[^/]+$', '', name)}@{digest}"
        if b'"manifests": [' in engine.run("manifest", "inspect", reference, timeout=ASK_TIME, check=False).stdout:
            return digest
    return None


def _registry_has(engine: Engine, base: Base, key: str, *, ask_again: bool) -> bool:
    """Pulls the image by its digest, which downloads nothing new. A refusal is remembered for that digest."""
    reference = f"{base.name}@{base.identity}"
    name = hashlib.sha256(f"{engine.machine.host} {reference}".encode()).hexdigest()[:16]
    refusal = cache_folder() / "local-bases" / name
    if refusal.exists() and not ask_again:
        return False
    with suppress(Unreachable):  # a registry that never answers
        if not engine.run("pull", "--quiet", reference, timeout=ASK_TIME, check=False).status:
            return True
    engine.require()
    again = advise("lock", "--package", key)
    log.info("No registry has the image %s, so it is not pinned. To check again, run: %s", base.name, again)
    write_atomically(refusal, reference.encode())
    return False


def make_usable(engine: Engine, base: Base) -> bool:
    """Pulls the base if it is missing, and refuses one without apt. Returns whether pi can use its Node."""
    if not engine.api.image(base.reference):
        _fetch(engine, base.reference)
    answer = cache_folder() / "answers" / digest_of(base.identity, engine.info.architecture, "node --version")
    if not answer.exists():
        write_atomically(answer, _node_version(engine, base).encode())
    version = re.match(r"v(\d+)\.(\d+)", answer.read_text("utf-8"))
    return bool(version and (int(version[1]), int(version[2])) >= OLDEST_NODE)


def _node_version(engine: Engine, base: Base) -> str:
    script = "command -v npm >/dev/null && node --version; command -v apt-get >/dev/null"
    done = owned.one_off(engine, "base", ContainerSpec(base.reference, ["-c", script], entrypoint="/bin/sh")).run(
        check=False
    )
    if done.status == ENGINE_FAILED:
        raise engine.failure(done)
    if done.status:
        engine.require()
        named = f"The image of {base.dockerfile}" if base.dockerfile else f"The base image {base.name}"
        raise BadInput(
            "base-unusable",
            f"{named} has no apt-get, so it is not based on Debian or Ubuntu. Nothing was installed.",
            "Choose another stage with image.target, or change its FROM line."
            if base.dockerfile
            else 'Set image.base to such an image, for example "node:24-trixie-slim".',
        )
    return done.text


def _present(engine: Engine, name: str) -> Image:
    if not (image := engine.api.image(name)):
        raise StepFailed(
            "base-unreachable", f"The image {name} was removed just after it was pulled.", "Run this again."
        )
    return image


def _describe(name: str, image: Image) -> Base:
    if "@" in name:
        return Base(name, name.partition("@")[2], pinned=True)
    if name == bootstrap.NAME:
        return Base(name, image.id, pinned=False)
    digests = _digests(name, image.digests)
    # The containerd store lists the id as a digest for every image, also one that was only built here.
    # There, only a pull by digest, which it lists among the tags, shows that a registry has the image.
    if digests == [image.id] and not _digests(name, image.tags):
        return Base(name, image.id, pinned=False, unconfirmed_digest=True)
    return Base(name, digests[0], pinned=True) if digests else Base(name, image.id, pinned=False)


def _digests(name: str, references: list[str]) -> list[str]:
    """Returns the digests in those references that belong to the same repository as `name`."""
    repository = re.sub(r"^docker\.io/(library/)?|:[^/]+$", "", name)
    pattern = rf"(?:docker\.io/(?:library/)?)?{re.escape(repository)}(?::[^/@]+)?@(.+)"
    return list(dict.fromkeys(match[1] for each in references if (match := re.fullmatch(pattern, each))))


def _fetch(engine: Engine, reference: str) -> None:
    if reference == bootstrap.NAME:
        bootstrap.bootstrap(engine)
        return
    if reason := engine.pull(reference):
        raise StepFailed(
            "base-unreachable",
            f"The base image {reference} cannot be pulled: {reason}",
            f"Check image.base. If you cannot reach an image registry, set PIBOX_BASE={bootstrap.NAME}.",
            detail=f"{reference} cannot be pulled: {reason}",
        )
