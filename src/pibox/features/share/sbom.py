"""`export sbom`: everything that the lock pins, as a CycloneDX bill of materials."""

import base64
import posixpath
from contextlib import suppress
from importlib import metadata

from cyclonedx.model import ExternalReference, ExternalReferenceType, HashAlgorithm, HashType, Property, XsUri
from cyclonedx.model.bom import Bom
from cyclonedx.model.component import Component, ComponentScope, ComponentType
from cyclonedx.output.json import JsonV1Dot6
from packageurl import PackageURL

from pibox.core.advice import advise
from pibox.core.errors import StepFailed
from pibox.project.approved import ApprovedProject
from pibox.project.config.entries import Git, parse_source
from pibox.project.lock.file import BasePin, Pin, ToolPin
from pibox.project.lock.pair import current_lock
from pibox.project.lock.update import outdated
from pibox_entry.vendor.manifests import RUNTIME, SUPPLIED

ALGORITHMS = {"sha1": HashAlgorithm.SHA_1, "sha256": HashAlgorithm.SHA_256, "sha512": HashAlgorithm.SHA_512}


def sbom(project: ApprovedProject) -> str:
    lock = current_lock(project)
    if not lock or outdated(project, lock):
        message = "A bill of materials is made from the lock, which is missing or out of date."
        raise StepFailed("lock-outdated", message, f"Run: {advise('lock')}")
    bom, box = Bom(), Component(name=project.workspace.root.name, type=ComponentType.CONTAINER, bom_ref="box")
    bom.metadata.component = box
    bom.metadata.tools.components.add(
        Component(name="pibox", version=metadata.version("pibox"), type=ComponentType.APPLICATION)
    )
    parts = [_add_package(bom, name, pin) for name, pin in lock.pins.items()]
    parts += [each for name, pin in lock.tools.items() for each in _tool_files(name, pin)]
    dockerfile = project.config.image.dockerfile
    parts.append(_base(dockerfile, None) if dockerfile else _base(project.base, lock.base))
    bom.components.update(parts)
    bom.register_dependency(box, parts)
    return JsonV1Dot6(bom).output_as_string(indent=2)


def _add_package(bom: Bom, name: str, pin: Pin) -> Component:
    """Adds the package's dependencies, each once for every place at which it is installed. Returns the package."""
    package = _npm(pin.name or name, pin.version, pin.integrity, f"/opt/{name}", is_published=bool(pin.integrity))
    if isinstance(origin := parse_source(pin.source), Git):
        package.external_references.add(ExternalReference(type=ExternalReferenceType.VCS, url=XsUri(origin.url)))
    for key, value in {"commit": pin.commit, "digest": pin.digest}.items():
        if value:
            package.properties.add(Property(name=f"pibox:{key}", value=value))
    installed = {}
    for place, (dependency, version) in pin.dependencies.items():
        node = pin.tree[place]
        if name == "pi" or dependency not in SUPPLIED:
            is_published = "resolved" not in node  # as opposed to a git repository or a tarball
            installed[place] = _npm(
                dependency, version, node.get("integrity"), f"/opt/{name}/{place}", is_published=is_published
            )
            installed[place].scope = ComponentScope.OPTIONAL if node.get("optional") else None
    bom.components.update(installed.values())
    needed = {place: [found for found in _needs(pin, place) if found in installed] for place in installed}
    for place, places in needed.items():
        bom.register_dependency(installed[place], [installed[each] for each in places])
    # The lock does not say which dependencies are direct. Node finds those that are at the top.
    bom.register_dependency(package, [each for place, each in installed.items() if place.count("node_modules/") == 1])
    return package


def _needs(pin: Pin, place: str) -> list[str]:
    """Returns where Node finds each dependency of the package at this place."""
    folders = [place]
    while folders[-1]:
        folders.append(posixpath.dirname(folders[-1]).lstrip("/"))
    names = (name for field in RUNTIME for name in pin.tree[place].get(field) or {})
    candidates = ((posixpath.join(folder, "node_modules", name) for folder in folders) for name in names)
    return list(filter(None, (next((each for each in places if each in pin.tree), None) for places in candidates)))


def _npm(name: str, version: str | None, integrity: str | None, reference: str, *, is_published: bool) -> Component:
    """Only a release on npm gets a package URL. A scanner would take anything else for a stranger's package."""
    scope, _, short = name.rpartition("/")
    purl = PackageURL("npm", scope or None, short, version) if is_published else None
    component = Component(name=short, group=scope or None, version=version or None, purl=purl, bom_ref=reference)
    for algorithm, _, digest in (each.partition("-") for each in str(integrity).split()):
        with suppress(KeyError, ValueError):
            component.hashes.add(HashType(alg=ALGORITHMS[algorithm], content=base64.b64decode(digest).hex()))
    return component


def _tool_files(tool: str, pin: ToolPin) -> list[Component]:
    components = []
    for platform, build in pin.platforms.items():
        for path, digest in build.packages.items():
            folder, _, file = path.partition("/")
            name, version, variant = ["", "", *file.removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)][-3:]
            purl = PackageURL(
                "conda", None, name or file, version, {"build": variant, "channel": "conda-forge", "subdir": folder}
            )
            hashes = [HashType(alg=HashAlgorithm.SHA_256, content=digest)]
            components.append(
                Component(
                    name=name or file,
                    version=version,
                    purl=purl,
                    hashes=hashes,
                    bom_ref=f"{tool} on {platform}: {path}",
                )
            )
    return components


def _base(image: str, pin: BasePin | None) -> Component:
    hashes = [HashType(alg=HashAlgorithm.SHA_256, content=pin.digest.partition(":")[2])] if pin else []
    return Component(name=image, type=ComponentType.CONTAINER, hashes=hashes, bom_ref="base image")
