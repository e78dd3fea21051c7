"""`doctor`: examines the config, certificates, approvals, the lock and the keys, beside what the target needs."""

import ssl
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from rich.text import Text

from pibox.core.advice import advise
from pibox.core.errors import StepFailed
from pibox.features.credentials.keys import keys
from pibox.features.verify.output import COLOURS
from pibox.project import certificates, trust
from pibox.project.approved import ApprovedProject
from pibox.project.lock.pair import current_lock
from pibox.project.lock.update import outdated
from pibox.project.manifest import manifest
from pibox.project.trust.approvals import keys_in
from pibox.project.workspace import Workspace
from pibox.system.console import Result, printable
from pibox.system.tables import rendered
from pibox.targets.diagnosis import Finding, examined, not_examined
from pibox.targets.kinds import machine_target_of


def examine(workspace: Workspace) -> list[Finding]:
    """Returns every finding, in the order in which one thing needs another."""
    target, loaded = machine_target_of(workspace), list[ApprovedProject]()

    def config() -> Iterator[Finding]:
        project = trust.as_approved(workspace)
        trust.require_config(project)
        loaded.append(project)
        yield Finding(
            "config",
            "pass",
            ", ".join(str(layer.file) for layer in loaded[0].layers)
            or "no config file, so the box gets pi with no packages",
        )

    rows = examined("config", config) + target.diagnose(loaded[0] if loaded else None)
    examiners: dict[str, Callable[[ApprovedProject], Iterable[Finding]]] = {
        "certificates": authorities,
        "trust": approval,
        "lock": lock,
        "keys": partial(keys, target=target),
    }
    for subject, examiner in examiners.items():
        rows += examined(subject, partial(examiner, loaded[0])) if loaded else not_examined(subject)
    return rows


def approval(project: ApprovedProject) -> Iterator[Finding]:
    if native := project.workspace.native:
        project.require_native()
    manifest(project, None)  # which refuses a [files] source that is missing, secret or a link out
    if unapproved := keys_in(trust.changes(trust.as_written(project.workspace), native=native)):
        yield Finding("trust", "warn", f"Not approved: {', '.join(unapproved)}.", "Review them, then run: pibox trust")
    else:
        yield Finding("trust", "pass", "the config is approved")


def lock(project: ApprovedProject) -> Iterator[Finding]:
    if not (found := current_lock(project)):
        yield Finding("lock", "warn", "There is no pibox.lock yet.", f"Run: {advise('lock')}")
    elif names := outdated(project, found):
        yield Finding("lock", "warn", f"pibox.lock is out of date for {', '.join(names)}.", f"Run: {advise('lock')}")
    else:
        yield Finding("lock", "pass", f"pi {found.pi.version}; packages: {len(found.packages)}")


def authorities(project: ApprovedProject) -> Iterator[Finding]:
    certificates.bundle(project)
    named = project.config.image.ca_certificates
    files = certificates.default_files() if named is None else list(map(project.host_path, named))
    yield from (
        map(_authority, dict.fromkeys(files))
        if files
        else [Finding("certificates", "pass", "only the public certificate authorities are trusted")]
    )


def _authority(file: Path) -> Finding:
    remedy = "Set NODE_EXTRA_CA_CERTS or image.ca_certificates to the current PEM file of your certificate authority."
    store = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        store.load_verify_locations(cadata=b"".join(certificates.blocks_in(file)).decode())
    except (ssl.SSLError, ValueError):
        return Finding("certificates", "warn", f"{file} is missing, or holds no usable PEM certificate.", remedy)
    ends = [ssl.cert_time_to_seconds(str(each["notAfter"])) for each in store.get_ca_certs()]
    if ends and max(ends) < time.time():
        return Finding("certificates", "warn", f"Every certificate in {file} has expired.", remedy)
    return Finding("certificates", "pass", f"{file} is trusted in builds and by pi")


def doctor_result(rows: list[Finding]) -> Result:
    width, lines = max(len(row.id) for row in rows), []
    indent = "\n" + " " * (width + 8)
    for row in rows:
        words = printable("\n".join(filter(None, [row.message, row.remedy]))).replace("\n", indent)
        lines.append(
            Text.assemble((row.status.upper(), COLOURS[row.status]), f"  {printable(row.id):<{width}}  {words}")
        )
    counts = Counter(row.status for row in rows)
    summary = ", ".join(f"{counts[status]} {status}" for status in COLOURS if counts[status])
    failed = dict.fromkeys(row.id for row in rows if row.status == "fail")
    error = (
        StepFailed("doctor-failed", f"Failed: {', '.join(failed)}.", "Each failed row above says what to do.")
        if failed
        else None
    )
    checks = [row._asdict() for row in rows]
    return Result(rendered(*lines), {"checks": checks}, error, summary=f"{summary}." if len(counts) == 1 else "")
