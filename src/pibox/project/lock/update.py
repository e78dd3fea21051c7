"""Updates a lock for a config. A pin moves only if it no longer fits, or if the user asks for that."""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import IO, Any

import nodesemver

from pibox.core import inputs, times
from pibox.core.advice import advise
from pibox.core.errors import BadInput, NeedsApproval, PiboxError, StepFailed
from pibox.project import last_use
from pibox.project.approved import ApprovedProject
from pibox.project.config.entries import Folder, Git, Npm, identity, parse_source
from pibox.project.config.project import Project
from pibox.project.config.schema import Package
from pibox.project.lock import folder, git, tools
from pibox.project.lock.file import Lock, Pin
from pibox.project.lock.npmrc import age_settings, exempt_from_age, read_npmrc
from pibox_entry.vendor import manifests, monorepo
from pibox_entry.vendor.npm import VendorError
from pibox_entry.vendor.source import read_json

log = logging.getLogger(__name__)

NETWORK_HINT = (
    "Check the registry in ~/.npmrc. If it can be reached only from this machine's network, as behind some "
    "proxies, set PIBOX_BUILD_NETWORK=host."
)
UNREACHABLE = {"ECONNREFUSED", "ECONNRESET", "ENOTFOUND", "EAI_AGAIN", "ETIMEDOUT", "ENETUNREACH", "EHOSTUNREACH"}
LOGIN_MAY_HELP = ("unknown-package", "registry-refused", "registry-unreachable")
PI = "@earendil-works/pi-coding-agent"


def cutoff(project: Project) -> str | None:
    """Returns the time by which a release must have been published, in the registry's format."""
    if age := project.config.pi.min_release_age:
        limits = [times.ago(age)]  # which is None for "0"
    else:
        limits = [_from_npm(key, text) for key, text in age_settings(project.workspace).items()]
    earliest = min(filter(None, limits), default=None)
    return times.as_text(earliest) if earliest else None


def _from_npm(key: str, text: str) -> datetime | None:
    if text in ("null", "0"):
        return None
    with suppress(ValueError, OverflowError):
        if key == "min-release-age":
            return datetime.now(UTC) - timedelta(days=float(text))
        time = datetime.fromisoformat(text)
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    wanted = "a number of days" if key == "min-release-age" else "a date such as 2026-03-01"
    message = f"Your npm config has {key}={text}, which is not {wanted}."
    raise BadInput("npmrc", message, "Correct it, or set pi.min_release_age in pibox.toml.")


def is_older(version: str, than: str) -> bool:
    with suppress(ValueError):
        return bool(nodesemver.lt(version, than, loose=True))
    return False


UNREACHABLE |= {"ERR_SOCKET_TIMEOUT", "EIDLETIMEOUT", "ECONNECTIONTIMEOUT", "FETCH_ERROR", "E502", "E503", "E504"}


def vendor_failure(package: str, code: str, detail: str, *, native: bool = False) -> StepFailed:
    if code in UNREACHABLE:
        kind, cause, hint = "registry-unreachable", "the npm registry cannot be reached", NETWORK_HINT
        hint = "Check the registry and the proxy in ~/.npmrc." if native else hint
    elif code in ("E404", "ETARGET", "ENOVERSIONS"):
        kind, cause = "unknown-package", "the npm registry has no such package or version"
        hint = "Check its spelling in pibox.toml. A private package needs its registry and token in ~/.npmrc."
    elif code in ("E401", "E403", "E407", "ENEEDAUTH") or "_ALERT_" in code:  # the last is for a client certificate
        kind, cause, hint = (
            "registry-refused",
            "the npm registry refused access",
            "Check the name, and the token in ~/.npmrc.",
        )
    elif "CERT" in code or code == "UNABLE_TO_VERIFY_LEAF_SIGNATURE":
        kind, cause = "certificate", "the npm registry's certificate is not trusted"
        hint = "Set NODE_EXTRA_CA_CERTS or image.ca_certificates to the PEM file of its certificate authority."
    elif code == "too-new":
        kind, cause = "too-new", "it needs a release that is younger than the minimum release age"
        hint = "Wait, choose an older version, or lower pi.min_release_age. By default that comes from ~/.npmrc."
    elif code == "workspace":
        kind, cause = "vendor", "it could not be installed"
        hint = (
            "Make the whole repository the source, and name the package's folder with path. If only pnpm can install "
            "the repository, use the package's npm release."
        )
    elif code == "EINTEGRITY":
        kind, cause = "integrity", "a download differs from what pibox.lock pins"
        hint = f"If you trust the new content, run: {advise('lock', '--update', '--package', package)}"
    else:
        kind, cause, hint = "vendor", "it could not be installed", "Correct its source or path in pibox.toml."
    return StepFailed(kind, f"{package}: {cause}: {detail}", hint, detail=f"{cause}: {detail}", package=package)


@dataclass(frozen=True)
class PinRequest:
    spec: str | None  # for npm to fetch,
    archive: IO[bytes] | None  # or the source itself
    path: str | None
    tree: dict[str, Any]  # versions to keep where they still fit
    peek: bool = False  # only the version that the registry has for `spec`
    before: str | None = None  # the time by which each release must have been published
    exempt: Sequence[str] = ()  # patterns for the packages that may be younger

    @property
    def listed(self) -> dict[str, Any]:
        """The request's entry in requests.json."""
        return {name: value for name, value in vars(self).items() if name != "archive"}


Resolver = Callable[[dict[str, PinRequest]], dict[str, Any]]  # runs the vendoring's `resolve` wherever npm is


def with_age(project: Project, requests: dict[str, PinRequest], before: str | None) -> dict[str, PinRequest]:
    exempt = exempt_from_age(project.workspace)
    return {name: replace(request, before=before, exempt=exempt) for name, request in requests.items()}


def locked_packages(project: Project) -> dict[str, Package]:
    """Returns the packages that get a pin. That includes pi itself, and leaves out `dev` packages."""
    vendored = {name: package for name, package in project.config.packages.items() if not package.dev}
    return {"pi": Package(source=f"npm:{PI}@{project.config.pi.version}"), **vendored}


@contextmanager
def asking_for_logins(project: ApprovedProject, name: str | None = None) -> Iterator[None]:
    """Turns a failure that a login may prevent into a request for approval. Without a `name`, the error has it."""
    try:
        yield
    except StepFailed as error:
        name = name or str(error.fields.get("package"))
        if name not in locked_packages(project) or project.has_logins_for(name):
            raise
        if not (
            isinstance(error, git.Refused) or (error.code in LOGIN_MAY_HELP and read_npmrc(project.workspace).secret)
        ):
            raise
        sources = [*last_use.read(project.workspace).needs_logins, identity(locked_packages(project)[name].origin)]
        last_use.note(project.workspace, needs_logins=list(dict.fromkeys(sources)))
        message = f"{name} cannot be fetched without your logins. {error.message}"
        hint = "The agent can add a source, so pibox uses your logins only once you approve it. Run: pibox trust"
        raise NeedsApproval("not-approved", message, hint, package=name) from None


def outdated(project: ApprovedProject, lock: Lock | None, platform: str | None = None) -> list[str]:
    """Returns the pins that do not fit the config. `platform` is the one for which the tools must be pinned."""
    pins, packages = lock.pins if lock else {}, locked_packages(project)
    names = [name for name, package in packages.items() if not _pin_fits(project, name, package, pins.get(name))]
    names += [name for name in pins if name not in packages]
    names += [
        tools.PREFIX + name for name in tools.outdated(project.config.tools, lock.tools if lock else {}, platform)
    ]
    return names + (["the base image"] if lock and lock.base and lock.base.image != project.base else [])


def _pin_fits(project: ApprovedProject, name: str, package: Package, pin: Pin | None) -> bool:
    if pin is None or (pin.source, pin.path) != (package.source, package.path):
        return False
    if isinstance(origin := package.origin, Folder):
        return pin.digest == folder_digest(project, name, origin)
    return bool(pin.commit if isinstance(origin, Git) else pin.integrity and pin.name and pin.version)


def carried_over(project: Project, pins: dict[str, Pin]) -> dict[str, Pin]:
    """A source that no longer names a version, or names a range that has it, keeps that version until an upgrade."""
    packages = locked_packages(project)
    return {
        name: pin.model_copy(update={"source": packages[name].source})
        if name in packages and _allows(packages[name], pin, is_pi=name == "pi")
        else pin
        for name, pin in pins.items()
    }


def _allows(package: Package, pin: Pin, *, is_pi: bool) -> bool:
    try:
        old, new = parse_source(pin.source), package.origin
    except ValueError:
        return False
    if pin.path != package.path or type(old) is not type(new) or identity(old) != identity(new):
        return False
    if not isinstance(new, Npm):
        return isinstance(new, Git) and not new.ref
    if new.range == "latest":
        return is_pi or not package.source.endswith("@latest")
    return bool(pin.version and nodesemver.satisfies(pin.version, new.range, loose=True))


def repin(
    project: ApprovedProject,
    names: Collection[str],
    old: dict[str, Pin],
    resolve: Resolver,
    moving: Collection[str] = (),
) -> dict[str, Pin]:
    """Returns a pin for each name. An old pin is kept if it still fits the config, unless it is `moving`."""
    packages = {name: package for name, package in locked_packages(project).items() if name in names}
    carried = carried_over(project, old)
    for name in (name for name in packages if carried.get(name) != old.get(name) and name not in moving):
        log.info("%s stays at %s. For a newer version, run: %s", name, old[name].label, advise("upgrade"))
    pins = {name: carried[name] for name, each in packages.items() if _pin_fits(project, name, each, carried.get(name))}
    if not (wanted := [name for name in packages if name in moving or name not in pins]):
        return pins
    requests, own, before = {}, {}, cutoff(project)
    for name in wanted:
        try:
            earlier = None if name in moving else old.get(name)
            requests[name], own[name] = _request(project, name, packages[name], earlier)
        except PiboxError as error:
            error.fields["package"] = name
            raise
    log.info(
        "Locking %s%s",
        ", ".join(requests),
        f", with releases up to {before[:16].replace('T', ' ')} UTC" if before else "",
    )
    for name, answer in resolve(with_age(project, requests, before)).items():
        if before and name in pins and _is_kept_by_age(pins[name], answer):
            continue
        if failed := answer.get("error"):
            with asking_for_logins(project, name):
                raise vendor_failure(name, failed["code"], failed["message"], native=answer.get("native", False))
        fields = {key: value for key, value in answer.items() if key in Pin.model_fields}
        pins[name] = Pin(source=packages[name].source, path=packages[name].path, **own[name], **fields)
        _warn_of_skipped_scripts(name, packages[name], pins[name], old.get(name))
    return {name: pins[name] for name in packages}


def _is_kept_by_age(pin: Pin, answer: dict[str, Any]) -> bool:
    """A minimum release age never takes back what is locked already."""
    if "error" in answer:
        return bool(answer["error"]["code"] == "too-new")
    return bool(pin.integrity) and is_older(answer["version"], than=pin.version or "")


def _warn_of_skipped_scripts(name: str, package: Package, pin: Pin, old: Pin | None) -> None:
    known = old.with_install_scripts(name) if old else []
    if (
        name != "pi"
        and not package.scripts
        and (new := [each for each in pin.with_install_scripts(name) if each not in known])
    ):
        log.warning(
            "%s is installed without running the install script of %s. If it needs that, set scripts = true for it.",
            name,
            ", ".join(new),
        )


def _request(
    project: ApprovedProject, name: str, package: Package, old: Pin | None
) -> tuple[PinRequest, dict[str, Any]]:
    origin = package.origin
    if isinstance(origin, Npm):
        return PinRequest(origin.spec, None, package.path, {}), {}
    if isinstance(origin, Git):
        with asking_for_logins(project, name):
            commit = git.resolve(origin, with_logins=project.has_logins_for(name))
        return PinRequest(None, _git_archive(project, name, origin, commit), package.path, {}), {"commit": commit}
    _require_siblings(project, name, _place_of(project, name, origin))
    digest = folder_digest(project, name, origin)
    archive = _folder_archive(project, name, origin, digest)
    return PinRequest(None, archive, package.path, old.tree if old else {}), {"digest": digest}


def _require_siblings(project: ApprovedProject, name: str, place: Path) -> None:
    """Refuses one package of a monorepo without the others, which npm would look up in the registry."""
    root = project.workspace.root
    try:
        top = monorepo.top_of(place, root if place.is_relative_to(root) else Path("/")) if place.is_dir() else None
        if not top or top == place:
            return
        package, siblings = read_json(place / "package.json"), monorepo.names_of(monorepo.members(top))
    except (VendorError, OSError):  # npm could not use that file either
        return
    if needed := [each for field in manifests.RUNTIME for each in package.get(field) or {} if each in siblings]:
        source = project.workspace.spelled(top, "project")
        problem = f'needs {needed[0]} from its monorepo. Set source = "{source}" and path = "{place.relative_to(top)}"'
        raise project.refusal(["packages", name, "source"], problem)


def source_archive(project: ApprovedProject, name: str, pin: Pin) -> IO[bytes] | None:
    """Returns the pinned source of a git or folder package. npm downloads the others itself."""
    origin = locked_packages(project)[name].origin
    if isinstance(origin, Git) and pin.commit:
        return _git_archive(project, name, origin, pin.commit)
    return _folder_archive(project, name, origin, pin.digest) if isinstance(origin, Folder) else None


def _git_archive(project: ApprovedProject, name: str, origin: Git, commit: str) -> IO[bytes]:
    with asking_for_logins(project, name):
        return git.archive(origin, commit, with_logins=project.has_logins_for(name))


def folder_digest(project: ApprovedProject, name: str, origin: Folder) -> str:
    place = _place_of(project, name, origin)

    def read() -> str:
        inputs.watch_tree(project.host_path(origin.path))
        return folder.digest(place)

    return project.once(("folder", place), read)


def _folder_archive(project: ApprovedProject, name: str, origin: Folder, digest: str | None) -> IO[bytes]:
    archive, packed_digest = folder.archive(_place_of(project, name, origin))
    if packed_digest != digest:
        raise StepFailed("source-changed", f"{origin.path} changed while it was being built.", "Run this again.")
    return archive


def _place_of(project: ApprovedProject, name: str, origin: Folder) -> Path:
    place = project.real_path(project.host_path(origin.path))
    if not place.is_dir() and not (place.is_file() and project.config.packages[name].path == place.name):
        advice = f'. For this one file, add path = "{place.name}"' if place.is_file() else ""
        raise project.refusal(["packages", name, "source"], f"names {place}, which is not a folder{advice}")
    for hidden in (project.workspace.root / path for path in project.hidden):
        inside = hidden.relative_to(place).parts if hidden.is_relative_to(place) and hidden.exists() else None
        if place.is_relative_to(hidden) or (inside and not any(map(folder.LEFT_OUT.fullmatch, inside))):
            raise project.refusal(["packages", name, "source"], f"would put the hidden {hidden} in the image")
    return place
