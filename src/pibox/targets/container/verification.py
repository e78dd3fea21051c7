"""Verifies a running container, with what the host knows of it."""

import hashlib
from dataclasses import replace

from pibox.core.advice import advise
from pibox.core.errors import Unreachable
from pibox.core.paths import BOX_HOME
from pibox.image.build import BuiltImage
from pibox.project.approved import ApprovedProject
from pibox.project.lock.pair import current_lock
from pibox.project.lock.update import outdated
from pibox.system.exec import Exec
from pibox.targets.box import git_settings, mounts, on_create
from pibox.targets.box.seal import PROVIDERS_PORT, PROXY_PORT, box_config, keys_of, login_providers, repositories_of
from pibox.targets.container import confinement, logins, ports, running_gateway, service_start, ssh_bundle
from pibox.targets.container.access import Access
from pibox.targets.container.box import Box
from pibox.targets.container.in_place import image_for
from pibox.targets.container.lookup import existing_box, find_container
from pibox.targets.container.spec import BoxSpec
from pibox.targets.container.ssh import host_obstacle
from pibox.verify.probe import Probe, Subject
from pibox.verify.runner import Fingerprint, HostFacts, SshWanted, VerifyReport, verify
from pibox_entry.ready import STARTED


def verify_box(project: ApprovedProject, known: HostFacts, *, connect: bool, probe: Probe | None) -> VerifyReport:
    workspace = project.workspace
    uid, gid = project.engine.ids
    image = image_for(project, box := existing_box(workspace, running=True))
    if not box.speaks_our_protocol:
        raise Unreachable("box-stale", confinement.OTHER_VERSION, f"Run: {advise('up')}")
    if box.label("folder") != workspace.folder_id:
        raise Unreachable(
            "box-stale",
            f"{workspace.folder} was replaced, and the box still has the old folder mounted.",
            f"Run: {advise('up')}",
        )
    spec = BoxSpec(project, image or BuiltImage(box.image_id, ""))
    stale = image is None or not spec.describes(box)
    target = project.engine.exec_as((uid, gid), box.id, str(workspace.folder))
    obstacle = host_obstacle(project, box) if connect else None
    ssh = SshWanted(
        configs=ssh_bundle.find_files(ssh_bundle.spec_of(project)).configs,
        agent=project.ssh.keys == "agent",
        host_access=project.ssh.host_access,
        connect=connect,
        host_obstacle=str(obstacle) if obstacle else None,
    )
    has_ports = project.config.box.ports or project.config.box.host_ports
    outside = _from_outside(project, known, box, None if stale else box.as_user)
    outside = replace(
        outside,
        differences=[
            *(confinement.container_differences(spec, box) if stale else ()),
            *confinement.sidecar_differences(project, box),
            *outside.differences,
        ],
        reaches_too_much=stale and not confinement.is_confined(spec, box),
        mounted=list(Access.of(box).sources),
        stale=stale,
        ssh=ssh,
        git=spec.git_for(box).for_checks | {"exported": False},
        services=service_start.for_checks(project, box),
        port_obstacles=ports.obstacles(project, box) if has_ports else None,
        port_doubt=ports.host_network_doubt(project, box),
        is_named_box=bool(workspace.box),
    )
    return verify(Subject(target, uid, gid), project, current_lock(project), outside, probe=probe)


def verify_container(project: ApprovedProject, known: HostFacts, name: str) -> VerifyReport:
    """Verifies a container that another tool started, as that container's user and in its working folder."""
    box = find_container(project.engine, name)
    if not box or not box.running:
        raise Unreachable(
            "box-stopped" if box else "box-absent",
            f"No container {name} is running.",
            f"See: {project.engine.program} ps",
        )
    ids = project.engine.run("exec", box.id, "stat", "--format=%u %g", STARTED, check=False).stdout.split()
    if not ids:
        raise Unreachable(
            "box-stopped",
            f"pibox's entrypoint has not started in {name}.",
            "Start the container with the image's own entrypoint.",
        )
    uid, gid = map(int, ids)
    target = project.engine.exec_as((uid, gid), box.id, box.workdir or BOX_HOME)
    outside = _from_outside(project, known, box, target)
    if box.workdir == str(project.workspace.folder):
        git = git_settings.for_box(project, mounts.plan_mounts(project))
        outside = replace(outside, git=git.for_checks | {"exported": True})
    return verify(Subject(target, uid, gid), project, current_lock(project), outside)


def _from_outside(project: ApprovedProject, known: HostFacts, box: Box, created_in: Exec | None) -> HostFacts:
    mount_plan = mounts.plan_mounts(project) if project.hidden else None
    found = replace(
        known,
        outdated_pins=outdated(project, current_lock(project)),
        uncreated=list(on_create.pending(project, created_in).values()) if created_in else [],
        hidden=mount_plan.masked if mount_plan else [],
        not_there=mount_plan.absent if mount_plan else [],
    )
    return _with_seal(found, project, box) if project.config.seal else found


def _with_seal(known: HostFacts, project: ApprovedProject, box: Box) -> HostFacts:
    assert project.config.seal
    keys, held = keys_of(project), running_gateway.held_keys(project.engine, box.name)
    here, wanted_logins = keys.for_gateway(), login_providers(box_config(project))
    tokens = logins.fingerprints(project.engine, box.name) if wanted_logins else {}
    secrets = here | held
    for each in repositories_of(project.config):
        if each.token_env in secrets:
            secrets[f"login for {each.name}"] = each.basic_login(secrets[each.token_env])
    seal = {
        "proxy_port": None if project.config.seal.open else PROXY_PORT,
        "providers_port": PROVIDERS_PORT,
        "key_names": list(keys.sealed),
        "gateway_lacks": [name for name in keys.sealed if name not in held],
        "gateway_differs": [name for name in held if here.get(name, held[name]) != held[name]],
        "logins": wanted_logins,
        "absent_logins": [name for name in wanted_logins if f"access token of {name}" not in (tokens or {})],
        "has_login_helper": tokens is not None,
    }
    fingerprints = {name: _fingerprint(secret) for name, secret in secrets.items()} | (tokens or {})
    return replace(known, seal=seal, keys=fingerprints, differences=confinement.key_differences(keys, held))


def _fingerprint(secret: str) -> Fingerprint:
    return secret[: min(3, len(secret) // 8)], len(secret), hashlib.sha256(secret.encode()).hexdigest()
