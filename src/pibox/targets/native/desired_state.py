"""Describes the native install for a config and its lock."""

import hashlib
import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from pibox.core.content import Content
from pibox.project import certificates
from pibox.project.approved import ApprovedProject
from pibox.project.lock import tools
from pibox.project.lock.file import Lock
from pibox.project.lock.npmrc import Npmrc, read_npmrc
from pibox.project.lock.update import Request, source_archive
from pibox.project.manifest import manifest
from pibox.system import conda
from pibox.system.machine.uploads import disk_full
from pibox.targets.native.install import NativeInstall, code_archive


class DesiredState:
    def __init__(self, install: NativeInstall, project: ApprovedProject, lock: Lock) -> None:
        self.install, self.project, self.lock = install, project, lock
        self.wanted, self.files = manifest(project, lock, install.root)
        self.manifest = self.wanted.to_json()

    @property
    def _keeper_code(self) -> bytes:
        """The install gets its own copy, so that a pi takes checkpoints however it is started."""
        return code_archive() if self.project.config.box.snapshots else b""

    @cached_property
    def described(self) -> dict[str, Any]:
        config = self.project.config
        scripted = {name for name, package in config.packages.items() if package.scripts}
        pins = self.lock.pins.items()
        packages = {
            name: {"pin": pin.installable().decode(), "scripts": name in scripted, "fit": self.wanted.fit(name)}
            for name, pin in pins
        }
        # `expect` is included, so that a change to it is probed before it is used.
        expected = config.expectations
        decisive = json.dumps([self.manifest, config.box.env, expected]).encode() + certificates.bundle(self.project)
        digest = hashlib.sha256(decisive + self._keeper_code).hexdigest()
        described = {"digest": digest, "manifest": self.manifest, "packages": packages, "variables": config.box.env}
        return described | {"tools": tools.installable(self.lock, str(self.install.platform))}

    def install_tools(self) -> None:
        """Installs the missing tools into the store."""
        install, archive = self.install, conda.installer(str(self.install.platform))
        access = _send(install, self.project, Npmrc("", ""), [archive])
        source = {
            "channel": conda.channel(),
            "installer": install.uploads.path(archive),
            "certificates": access["certificates"],
        }
        if failed := install.ask("add_tools", tools=self.described["tools"], source=source)["failed"]:
            if "No space left" in failed["message"]:
                raise disk_full(install.machine, f"{install.root} has no room for {failed['tool']}.")
            raise tools.install_failure(failed["tool"], failed["code"], failed["message"], native=True)

    def prepare(self, lacking: list[str]) -> dict[str, Any]:
        """Uploads the `lacking` packages, and prepares a generation. The answer's `packages` are those that failed."""
        uploads, npmrc = self.install.uploads, read_npmrc(self.project.workspace)
        archives = {name: source_archive(self.project, name, self.lock.pins[name]) for name in lacking}
        sources = {name: archive for name, archive in archives.items() if archive}
        code = [self._keeper_code] if self._keeper_code else []
        access = _send(self.install, self.project, npmrc, [*sources.values(), *self.files.values(), *code])
        packages = {
            name: {**package, "source": uploads.path(sources[name]) if name in sources else None}
            for name, package in self.described["packages"].items()
        }
        files = {digest: uploads.path(content) for digest, content in self.files.items()}
        keeper = {"code": uploads.path(code[0]), "data": f"{self.install.facts.data}/pibox"} if code else None
        wanted = {**self.described, "packages": packages, "keeper": keeper}
        answer = self.install.ask("prepare", wanted=wanted, files=files, access=access)
        npmrc.redact_errors(answer["packages"])
        return answer


def resolve(install: NativeInstall, project: ApprovedProject, requests: dict[str, Request]) -> dict[str, Any]:
    npmrc = read_npmrc(project.workspace)
    archives = {name: request.archive for name, request in requests.items() if request.archive}
    answer = install.ask(
        "resolve",
        requests={name: request.listed for name, request in requests.items()},
        sources={name: install.uploads.path(archive) for name, archive in archives.items()},
        access=_send(install, project, npmrc, list(archives.values())),
    )
    answers = npmrc.redact_errors(answer["packages"])
    return {name: each | {"native": True} if "error" in each else each for name, each in answers.items()}


def _send(
    install: NativeInstall, project: ApprovedProject, npmrc: Npmrc, contents: Sequence[Content]
) -> dict[str, str]:
    """Uploads the contents and the certificates. Returns what npm needs to reach its registry."""
    authorities = certificates.bundle(project)
    install.uploads.send([*contents, authorities] if authorities else contents)
    return {
        "npmrc": npmrc.public + npmrc.secret,
        "certificates": install.uploads.path(authorities) if authorities else "",
    }
