"""What doctor looks at for any target: the config, certificates, approvals and the lock."""

import ssl
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from pibox.commands.doctor.keys import keys
from pibox.core.advice import advise
from pibox.project import certificates, trust
from pibox.project.approved import ApprovedProject
from pibox.project.lock.pair import current_lock
from pibox.project.lock.update import outdated
from pibox.project.manifest import manifest
from pibox.project.trust.approvals import keys_in
from pibox.project.workspace import Workspace
from pibox.targets.diagnosis import Row, examined, not_examined
from pibox.targets.kinds import machine_target_of


def examine(workspace: Workspace) -> list[Row]:
    """Returns every finding, in the order in which one thing needs another."""
    target, loaded = machine_target_of(workspace), list[ApprovedProject]()

    def config() -> Iterator[Row]:
        project = trust.as_approved(workspace)
        trust.require_config(project)
        loaded.append(project)
        yield Row(
            "config",
            "pass",
            ", ".join(str(layer.file) for layer in loaded[0].layers)
            or "no config file, so the box gets pi with no packages",
        )

    rows = examined("config", config) + target.diagnose(loaded[0] if loaded else None)
    examiners: dict[str, Callable[[ApprovedProject], Iterable[Row]]] = {
        "certificates": authorities,
        "trust": approval,
        "lock": lock,
        "keys": partial(keys, target=target),
    }
    for subject, examiner in examiners.items():
        rows += examined(subject, partial(examiner, loaded[0])) if loaded else not_examined(subject)
    return rows


def approval(project: ApprovedProject) -> Iterator[Row]:
    if native := project.workspace.native:
        project.require_native()
    manifest(project, None)  # which refuses a [files] source that is missing, secret or a link out
    if unapproved := keys_in(trust.changes(trust.as_written(project.workspace), native=native)):
        yield Row("trust", "warn", f"Not approved: {', '.join(unapproved)}.", "Review them, then run: pibox trust")
    else:
        yield Row("trust", "pass", "the config is approved")


def lock(project: ApprovedProject) -> Iterator[Row]:
    if not (found := current_lock(project)):
        yield Row("lock", "warn", "There is no pibox.lock yet.", f"Run: {advise('lock')}")
    elif names := outdated(project, found):
        yield Row("lock", "warn", f"pibox.lock is out of date for {', '.join(names)}.", f"Run: {advise('lock')}")
    else:
        yield Row("lock", "pass", f"pi {found.pi.version}; packages: {len(found.packages)}")


def authorities(project: ApprovedProject) -> Iterator[Row]:
    certificates.bundle(project)
    named = project.config.image.ca_certificates
    files = certificates.default_files() if named is None else list(map(project.host_path, named))
    yield from (
        map(_authority, dict.fromkeys(files))
        if files
        else [Row("certificates", "pass", "only the public certificate authorities are trusted")]
    )


def _authority(file: Path) -> Row:
    remedy = "Set NODE_EXTRA_CA_CERTS or image.ca_certificates to the current PEM file of your certificate authority."
    store = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        store.load_verify_locations(cadata=b"".join(certificates.blocks_in(file)).decode())
    except (ssl.SSLError, ValueError):
        return Row("certificates", "warn", f"{file} is missing, or holds no usable PEM certificate.", remedy)
    ends = [ssl.cert_time_to_seconds(str(each["notAfter"])) for each in store.get_ca_certs()]
    if ends and max(ends) < time.time():
        return Row("certificates", "warn", f"Every certificate in {file} has expired.", remedy)
    return Row("certificates", "pass", f"{file} is trusted in builds and by pi")
