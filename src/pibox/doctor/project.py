"""The approvals, the lock, certificates and SSH."""

import ssl
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from pibox import certificates, trust
from pibox.box import ssh_setup
from pibox.box.state import find_box
from pibox.config.project import Project
from pibox.doctor.rows import Row
from pibox.lock.pair import current_lock
from pibox.lock.update import outdated
from pibox.manifest import manifest
from pibox.ssh import bundle, host_sshd
from pibox.ssh.agent import agent_socket


def approval(project: Project, *, native: bool) -> Iterator[Row]:
    if native:
        project.require_native()
    manifest(project, None)  # which refuses a [files] source that is missing, secret or a link out
    if keys := dict.fromkeys(line[2:].partition(" ")[0] for line in trust.changes(project, native=native)):
        yield Row("trust", "warn", f"Not approved: {', '.join(keys)}.", "Look them over, then run: pibox trust")
    else:
        yield Row("trust", "pass", "all is approved")


def lock(project: Project) -> Iterator[Row]:
    if not (found := current_lock(project)):
        yield Row("lock", "warn", "Nothing is locked yet.", "Run: pibox lock")
    elif names := outdated(project, found):
        yield Row("lock", "warn", f"It is out of date for {', '.join(names)}.", "Run: pibox lock")
    else:
        yield Row("lock", "pass", f"pi {found.pi.version}, and the packages: {len(found.packages)}")


def authorities(project: Project) -> Iterator[Row]:
    certificates.bundle(project)
    named = project.config.image.ca_certificates
    files = certificates.default_files() if named is None else list(map(project.host_path, named))
    yield from (
        map(_authority, dict.fromkeys(files)) if files else [Row("certificates", "pass", "the public ones alone")]
    )


def _authority(file: Path) -> Row:
    remedy = "Name your authority's current PEM file in NODE_EXTRA_CA_CERTS, or in image.ca_certificates."
    store = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        store.load_verify_locations(cadata=b"".join(certificates.blocks_in(file)).decode())
    except (ssl.SSLError, ValueError):
        return Row("certificates", "warn", f"{file} is missing, or holds no usable PEM certificate.", remedy)
    ends = [ssl.cert_time_to_seconds(str(each["notAfter"])) for each in store.get_ca_certs()]
    if ends and max(ends) < time.time():
        return Row("certificates", "warn", f"Every authority in {file} has expired.", remedy)
    return Row("certificates", "pass", f"{file} is trusted in builds and by pi")


def ssh(project: Project, *, has_engine: bool) -> Iterator[Row]:
    wanted = project.ssh
    if not wanted.is_used:
        yield Row(
            "ssh", "skip", "The box gets none of your hosts or keys.", 'To give it your agent: ssh.keys = "agent"'
        )
        return
    ssh_setup.require_sound(project)
    found = bundle.survey(bundle.spec_of(project))
    if found.notes:  # their text can name hosts
        yield Row("ssh", "warn", "A part of your ssh config is kept from the box.", "`pibox up` says which, and why.")
    else:
        yield Row("ssh", "pass", f"keys: {wanted.keys}; config files: {len(found.configs)}")
    if wanted.host_access:
        box = find_box(project.workspace) if has_engine else None
        obstacle = ssh_setup.host_obstacle(project, box) if box else host_sshd.obstacle(wanted.host_port, None)
        cause, _, remedy = (obstacle or "").partition(". ")
        yield Row("ssh.host", "warn", f"{cause}.", remedy) if obstacle else Row("ssh.host", "pass", "its sshd listens")
    if wanted.keys == "agent" and has_engine:
        agent_socket()
        yield _agent()


def _agent() -> Row:
    try:
        status = subprocess.run(["ssh-add", "-l"], stdin=subprocess.DEVNULL, capture_output=True, timeout=10).returncode
    except subprocess.TimeoutExpired:
        status = 2
    if status == 2:
        return Row("ssh.agent", "fail", "Your agent does not answer.", 'Start one with: eval "$(ssh-agent)" && ssh-add')
    return Row(
        "ssh.agent", *(("warn", "Your agent has no keys.", "Run: ssh-add") if status else ("pass", "it has keys"))
    )
