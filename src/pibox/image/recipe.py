"""The Dockerfile, the build context and the tag for a config and its lock."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property

from pibox.core import resources
from pibox.core.content import Content
from pibox.core.templates import render
from pibox.image.base import Base
from pibox.project import certificates
from pibox.project.approved import ApprovedProject
from pibox.project.lock.file import Lock
from pibox.project.lock.npmrc import Npmrc
from pibox.project.lock.update import source_archive
from pibox.project.manifest import manifest

Context = dict[str, bytes]


def system_context(project: ApprovedProject, base: Base) -> Context:
    authorities = certificates.bundle(project)
    return {
        "certificates.crt": authorities,
        "system.sh": (resources.IMAGES / "system.sh").read_bytes(),
        **{
            f"lib/{code.name}/{name}": text
            for code in (resources.ENTRY, resources.SSH)
            for name, text in resources.files(code).items()
        },
    }


def tools_context(project: ApprovedProject, base: Base) -> Context:
    context = system_context(project, base)
    tools = render("tools.Dockerfile.j2", base=base.reference, certificates=bool(context["certificates.crt"]))
    scripts = {"converge": "bin/converge", "relay": "relay.sh"}
    return {
        **context,
        "Dockerfile": tools,
        **{name: (resources.IMAGES / at).read_bytes() for name, at in scripts.items()},
    }


def gateway_context(project: ApprovedProject, base: Base) -> Context:
    context = {name: content for name, content in system_context(project, base).items() if not name.startswith("lib/")}
    file = render("gateway.Dockerfile.j2", base=base.reference, certificates=bool(context["certificates.crt"]))
    return {**context, "Dockerfile": file, "gateway": (resources.IMAGES / "gateway.sh").read_bytes()}


def digest_of(context: Context, *more: object) -> str:
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in context.items()}
    return hashlib.sha256(json.dumps([hashes, *more], sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Recipe:
    project: ApprovedProject
    lock: Lock
    base: Base
    platform: str | None = None  # None for the engine's own platform

    @cached_property
    def tag(self) -> str:
        """A digest of everything that affects the image or its checks. Registry addresses and tokens are left out."""
        expected = {name: package.expect.model_dump() for name, package in self.project.config.packages.items()}
        inputs = {**self._files, "Dockerfile": self._dockerfile(secret=False, probe_timeout=0)}
        return f"pibox:{digest_of(inputs, self.base.identity, expected, *filter(None, [self.platform]))}"

    def context(self, npmrc: Npmrc, probe_timeout: int) -> dict[str, Content]:
        archives = {name: source_archive(self.project, name, pin) for name, pin in self.lock.pins.items()}
        return {
            **self._files,
            **{f"packages/{name}/source.tar": archive for name, archive in archives.items() if archive},
            "npmrc": npmrc.public.encode(),
            "Dockerfile": self._dockerfile(secret=bool(npmrc.secret), probe_timeout=probe_timeout),
        }

    @cached_property
    def _files(self) -> Context:
        wanted, contents = manifest(self.project, self.lock)
        return {
            **system_context(self.project, self.base),
            **{f"packages/{name}/pin.json": pin.installable() for name, pin in self.lock.pins.items()},
            **{f"packages/{name}/fit.json": wanted.fit(name).encode() for name in self.lock.pins},
            **{f"packages/{name}/scripts": b"" for name in self._scripted},
            **{f"warm/{name}": (resources.CHECKS / name).read_bytes() for name in ("ask_pi.py", "probe.mjs")},
            "warm/warm.sh": (resources.IMAGES / "warm.sh").read_bytes(),
            # Without the defaults, so that changing one does not warm the cache again.
            "warm/manifest.json": wanted._replace(settings={}, files={}, note=None).to_json().encode(),
            **{f"pibox/files/{digest}": content for digest, content in contents.items()},
            **{f"pibox/bin/{name}": content for name, content in resources.files(resources.IMAGES / "bin").items()},
            "pibox/note/SKILL.md": render("note.md.j2", pi=wanted.pi, packages=wanted.packages, pins=self.lock.pins),
            **{f"pibox/{name}": (resources.IMAGES / name).read_bytes() for name in ("finish.sh", "tmux.conf")},
            "pibox/manifest.json": wanted.to_json().encode(),
        }

    @property
    def _scripted(self) -> list[str]:
        return [name for name, package in self.project.config.packages.items() if package.scripts]

    def _dockerfile(self, *, secret: bool, probe_timeout: int) -> bytes:
        config = self.project.config
        return render(
            "Dockerfile.j2",
            base=self.base.reference,
            certificates=bool(self._files["certificates.crt"]),
            image=config.image,
            vendored=list(self.lock.pins),
            scripted=self._scripted,
            secret=secret,
            probe_timeout=probe_timeout,
        )
