"""The Dockerfile, the build context and the tag for a config and its lock."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property, partial

from pibox.core import resources
from pibox.core.content import Content
from pibox.core.inputs import digest_of
from pibox.core.templates import render
from pibox.image import node
from pibox.image.base import Base
from pibox.project import certificates
from pibox.project.approved import ApprovedProject
from pibox.project.config.entries import Folder
from pibox.project.lock import tools
from pibox.project.lock.file import Lock
from pibox.project.lock.npmrc import Npmrc
from pibox.project.lock.update import source_archive
from pibox.project.manifest import manifest
from pibox.system import conda
from pibox_entry import protocol
from pibox_entry.converge.plan_packages import as_entry
from pibox_entry.manifest import Manifest

Context = dict[str, bytes]
TRANSPILED_APART = 40  # at most. Each is a layer of one stage
COPIED = ("finish.sh", "tmux.conf")  # to /opt/pibox
# Defaults that cannot change which extensions and tools pi loads. Any other one gets a new image, and its checks.
INERT_SETTINGS = {
    *("defaultProvider", "defaultModel", "enabledModels", "defaultThinkingLevel", "modelThinkingLevels"),
    *("thinkingBudgets", "compaction", "branchSummary", "retry", "cacheWarming", "steeringMode", "followUpMode"),
    *("theme", "hideThinkingBlock", "quietStartup", "collapseChangelog", "externalEditor", "terminal", "images"),
    *("markdown", "doubleEscapeAction", "treeFilterMode", "editorPaddingX", "outputPad", "tuiMode", "warnings"),
}
INERT_FILES = {f".pi/agent/{name}" for name in ("AGENTS.md", "SYSTEM.md", "APPEND_SYSTEM.md", "keybindings.json")}
CORE_LENGTH = 10
BUILT = {"apt", "run", "env", "path"}  # the keys of [image] that are neither the base nor a way to build


def load_the_same(tag: str, other: str) -> bool:
    """Whether the images with these tags differ in nothing but inert defaults."""
    return tag.removeprefix("pibox:")[:CORE_LENGTH] == other.removeprefix("pibox:")[:CORE_LENGTH]


def system_context(project: ApprovedProject) -> Context:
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


def tools_context(project: ApprovedProject, base: Base, *, template: str = "tools.Dockerfile.j2") -> Context:
    context = system_context(project)
    file = _render(template, base, context)
    scripts = {"entry": "bin/entry", "relay": "relay.sh"}
    return {
        **context,
        "Dockerfile": file,
        **{name: (resources.IMAGES / at).read_bytes() for name, at in scripts.items()},
    }


def docker_context(project: ApprovedProject, base: Base) -> Context:
    context = tools_context(project, base, template="docker.Dockerfile.j2")
    context |= {f"podman/{name}": text for name, text in resources.files(resources.IMAGES / "podman").items()}
    return {**context, "enter": (resources.IMAGES / "bin/enter").read_bytes()}


def gateway_context(
    project: ApprovedProject, base: Base, *, with_squid: bool = True, with_meter: bool = False
) -> Context:
    context = {name: content for name, content in system_context(project).items() if not name.startswith("lib/")}
    file = _render("gateway.Dockerfile.j2", base, context, with_squid=with_squid, with_meter=with_meter)
    if with_meter:
        context |= {f"meter/{name}": text for name, text in resources.files(resources.IMAGES / "meter").items()}
    return {**context, "Dockerfile": file, "gateway": (resources.IMAGES / "gateway.sh").read_bytes()}


def _render(template: str, base: Base, context: Context, **variables: object) -> bytes:
    has_certificates = bool(context["certificates.crt"])
    return render(
        template,
        base=base.reference,
        certificates=has_certificates,
        node=node.FOLDER,
        protocol=protocol.NUMBER,
        **variables,
    )


def context_digest(context: Context, *more: object) -> str:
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
        """A digest of everything that affects the image or its checks. Registry addresses and tokens are left out.

        Its start also leaves out the defaults that have no say in what loads: see `load_the_same`.
        """
        wanted = self._manifest[0]
        core = wanted._replace(
            settings={key: value for key, value in wanted.settings.items() if key not in INERT_SETTINGS},
            files={path: file for path, file in wanted.files.items() if path not in INERT_FILES},
        )
        files = {name: content for name, content in self._files.items() if name not in self.defaults}
        files["Dockerfile"] = self._dockerfile(trusted=None, probe_timeout=0, home_digest="")
        more = [self.base.identity, self.project.config.expectations, *filter(None, [self.platform])]
        start = context_digest(files, core.to_json(), *more)
        return f"pibox:{start[:CORE_LENGTH]}{digest_of(start, wanted.to_json())[: len(start) - CORE_LENGTH]}"

    @property
    def home_digest(self) -> str:
        return self._manifest[0].home_digest()

    @cached_property
    def system_digest(self) -> str:
        """Covers all but the packages and the defaults. It includes pi, the tools and [image]."""
        of_packages = ("packages/", "warm/", "pibox/note/", "pibox/pod-note", *self.defaults)
        kept = {name: each for name, each in self._files.items() if not name.startswith(of_packages)}
        kept["pi"] = self.lock.pi.installable()
        return context_digest(kept, self.base.identity, self.project.config.image.model_dump(include=BUILT))

    @cached_property
    def defaults(self) -> Context:
        """The manifest and the default files, by their paths under /opt."""
        wanted, contents = self._manifest
        files = {f"pibox/files/{digest}": content for digest, content in contents.items()}
        return {**files, "pibox/manifest.json": wanted.to_json().encode()}

    def context(
        self, npmrc: Npmrc, probe_timeout: int, *, has_node: bool, trusted: Base | None = None
    ) -> dict[str, Content]:
        """The steps that get the token run on the `trusted` base. Without that, none gets it."""
        archives = {name: source_archive(self.project, name, pin) for name, pin in self.lock.pins.items()}
        return {
            **self._files,
            **node.node_context(self.project.engine, is_needed=not has_node, platform=self.platform),
            **(self._installer() if self.lock.tools else {}),
            **{f"packages/{name}/source.tar": archive for name, archive in archives.items() if archive},
            "npmrc": npmrc.public.encode(),
            "Dockerfile": self._dockerfile(trusted=trusted, probe_timeout=probe_timeout, home_digest=self.home_digest),
        }

    def _installer(self) -> dict[str, Content]:
        return {
            "installer/micromamba.tar.gz": conda.installer(node.conda_platform(self.project.engine, self.platform)),
            "installer/channel": conda.channel().encode(),
        }

    @cached_property
    def _manifest(self) -> tuple[Manifest, dict[str, bytes]]:
        return manifest(self.project, self.lock)

    @cached_property
    def _files(self) -> Context:
        wanted = self._manifest[0]
        pins = (
            tools.installable(self.lock, node.conda_platform(self.project.engine, self.platform))
            if self.lock.tools
            else {}
        )
        versions = {
            name: self.lock.tools[name].platforms[node.conda_platform(self.project.engine, self.platform)].version
            for name in pins
        }
        note = partial(
            render,
            "note.md.j2",
            pi=wanted.pi,
            packages=wanted.packages,
            pins=self.lock.pins,
            tools=versions,
            docker=self.project.config.box.docker,
        )
        return {
            **system_context(self.project),
            **{f"tools/{name}.json": pin.encode() for name, pin in pins.items()},
            **{f"packages/{name}/pin.json": pin.installable() for name, pin in self.lock.pins.items()},
            **{f"packages/{name}/fit.json": wanted.fit(name).encode() for name in self.lock.pins},
            **{f"packages/{name}/scripts": b"" for name in self._scripted},
            **(self._warming(wanted) if self.project.config.pi.accelerate else {}),
            **{f"pibox/bin/{name}": content for name, content in resources.files(resources.IMAGES / "bin").items()},
            "pibox/note/SKILL.md": note(in_pod=False),
            "pibox/pod-note.md": note(in_pod=True),
            **{f"pibox/{name}": (resources.IMAGES / name).read_bytes() for name in COPIED},
            **self.defaults,
        }

    def _warming(self, wanted: Manifest) -> Context:
        packages = self.project.config.packages.items()
        never_change = [f"/opt/{name}" for name, package in packages if not (package.dev or package.writable)]
        entries = {each.name: as_entry({"source": each.path, **each.filters}) for each in wanted.packages}
        return {
            **{f"warm/scripts/{name}": (resources.CHECKS / name).read_bytes() for name in ("ask_pi.py", "probe.mjs")},
            "warm/scripts/warm.py": (resources.IMAGES / "warm.py").read_bytes(),
            **{
                f"warm/packages/{name}/settings.json": json.dumps({"packages": [entries[name]]}).encode()
                for name in self._transpiled
            },
            "warm/all/start-cache.mjs": (resources.IMAGES / "start-cache.mjs").read_bytes(),
            "warm/all/fixed.json": json.dumps(never_change).encode(),
            # Without the defaults, so that changing one does not warm the cache again.
            "warm/all/manifest.json": wanted._replace(settings={}, files={}, note=None).to_json().encode(),
        }

    @property
    def _transpiled(self) -> list[str]:
        """A folder is left out, because it is seldom large enough to be worth a start of pi."""
        packages = self.project.config.packages.items() if self.project.config.pi.accelerate else ()
        fetched = ((name, each) for name, each in packages if not isinstance(each.origin, Folder))
        return [name for name, each in fetched if each.register_ and not each.link][:TRANSPILED_APART]

    @property
    def _scripted(self) -> list[str]:
        return [name for name, package in self.project.config.packages.items() if package.scripts]

    def _dockerfile(self, *, trusted: Base | None, probe_timeout: int, home_digest: str) -> bytes:
        config = self.project.config
        return _render(
            "Dockerfile.j2",
            self.base,
            self._files,
            tools=list(self.lock.tools),
            home_digest=home_digest,
            system_digest=self.system_digest,
            image=config.image,
            accelerate=config.pi.accelerate,
            # In the config's order, so that the layer of an added package comes last, and the others are kept.
            vendored=[name for name in dict.fromkeys(["pi", *config.packages]) if name in self.lock.pins],
            with_git=[name for name, pin in self.lock.pins.items() if pin.needs_git],
            scripted=self._scripted,
            transpiled=self._transpiled,
            trusted=trusted and trusted.reference,
            with_token=[name for name in self.lock.pins if trusted and self.project.has_logins_for(name)],
            probe_timeout=probe_timeout,
        )
