"""Verifies a running container, with what the host knows of it."""

from dataclasses import replace

from pibox.core.advice import advise
from pibox.core.errors import Unreachable
from pibox.core.paths import BOX_HOME
from pibox.image.build import Image, current_image
from pibox.project.approved import ApprovedProject
from pibox.project.lock.pair import current_lock
from pibox.project.lock.update import outdated
from pibox.system.exec import Exec
from pibox.targets.container import confinement, differences, on_create, seal_facts
from pibox.targets.container.access import Access
from pibox.targets.container.box import Box
from pibox.targets.container.lookup import existing_box, find_container
from pibox.targets.container.mounts import git_settings, workspace_mounts
from pibox.targets.container.network import ports
from pibox.targets.container.services import states
from pibox.targets.container.spec import BoxSpec
from pibox.targets.container.ssh import bundle
from pibox.targets.container.ssh.ssh_setup import host_obstacle
from pibox.verify.probe import Probe, Subject
from pibox.verify.report import VerifyReport
from pibox.verify.runner import FromOutside, SshWanted, verify
from pibox_entry.ready import STARTED


def verify_box(project: ApprovedProject, known: FromOutside, *, connect: bool, probe: Probe | None) -> VerifyReport:
    workspace = project.workspace
    uid, gid = project.engine.ids
    box, image = existing_box(workspace, running=True), current_image(project)
    if not box.speaks_our_protocol:
        raise Unreachable("box-stale", confinement.OTHER_VERSION, f"Run: {advise('up')}")
    if box.label("folder") != workspace.folder_id:
        raise Unreachable(
            "box-stale",
            f"{workspace.folder} was replaced, and the box still has the old folder mounted.",
            f"Run: {advise('up')}",
        )
    spec = BoxSpec(project, image or Image(box.image_id, ""))
    stale = image is None or not spec.describes(box)
    target = project.engine.exec_as((uid, gid), box.id, str(workspace.folder))
    obstacle = host_obstacle(project, box) if connect else None
    ssh = SshWanted(
        configs=bundle.find_files(bundle.spec_of(project)).configs,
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
            *(differences.of_container(spec, box) if stale else ()),
            *differences.of_helpers(project, box),
            *outside.differences,
        ],
        reaches_too_much=stale and not confinement.is_confined(spec, box),
        mounted=list(Access.of(box).sources),
        stale=stale,
        ssh=ssh,
        git=spec.git_for(box).for_checks | {"exported": False},
        services=states.for_checks(project, box),
        port_obstacles=ports.obstacles(project, box) if has_ports else None,
        port_doubt=ports.host_network_doubt(project, box),
        is_named_box=bool(workspace.box),
    )
    return verify(Subject(target, uid, gid), project, current_lock(project), outside, probe=probe)


def verify_container(project: ApprovedProject, known: FromOutside, name: str) -> VerifyReport:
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
        git = git_settings.for_box(project, workspace_mounts.plan_mounts(project))
        outside = replace(outside, git=git.for_checks | {"exported": True})
    return verify(Subject(target, uid, gid), project, current_lock(project), outside)


def _from_outside(project: ApprovedProject, known: FromOutside, box: Box, created_in: Exec | None) -> FromOutside:
    mount_plan = workspace_mounts.plan_mounts(project) if project.hidden else None
    found = replace(
        known,
        outdated_pins=outdated(project, current_lock(project)),
        uncreated=list(on_create.pending(project, created_in).values()) if created_in else [],
        hidden=mount_plan.masked if mount_plan else [],
        not_there=mount_plan.absent if mount_plan else [],
    )
    return seal_facts.added_to(found, project, box) if project.config.seal else found
