"""Refuses a config whose box cannot start. This comes before a build, so that a wrong path costs only seconds."""

from pathlib import Path

from pibox.core.errors import BadInput
from pibox.project.approved import ApprovedProject
from pibox.project.config.lines import KeyPath
from pibox.system import machine
from pibox.targets.container import seal_conflicts
from pibox.targets.container.mounts import git, workspace_mounts
from pibox.targets.container.services import spec as services
from pibox.targets.container.spec import granted_mounts
from pibox.targets.container.ssh import ssh_setup


def require_startable(project: ApprovedProject, *, only_look: bool = False) -> None:
    """Checks the config's paths and network. Unless `only_look` is set, it creates the folders that get a mount."""
    ssh_setup.require_valid(project)
    seal_conflicts.require_valid(project)
    network = project.config.box.network
    if network not in ("bridge", "host", "none") and not project.engine.api.network(network):
        raise project.refusal(["box", "network"], "names a Docker network that does not exist")
    if not project.machine.host and machine.docker_is_a_snap() and project.workspace.root.is_relative_to("/tmp"):
        message = f"Docker is installed as a snap, which has its own /tmp and cannot see {project.workspace.root}."
        raise BadInput("workspace-refused", message, "Move the project into your home directory.")
    private = project.config.box.private
    if private and (tracked := git.tracked(project.workspace, private, ignore_failure=True)):
        problem = f"contains {tracked[0]}, which git tracks. In the box that file would look deleted"
        raise project.refusal(["box", "private"], problem)
    prepared = workspace_mounts.plan_mounts(project, prepare=not only_look)
    seal_conflicts.require_few_spellings(project, prepared)
    targets = {str(project.workspace.folder / path) for path in (".", *prepared.private, *prepared.hidden)}
    targets |= {mount.target for mount in prepared.repository.mounts}
    for key, mount in project.mounts:
        if not mount.is_volume:
            _require_source(project, key, project.path_there(mount.source))
        if mount.target in targets:
            raise project.refusal(key, f"is mounted at {mount.target}, which another mount already uses")
        targets.add(mount.target)
    if project.config.services:
        services.require_valid(project, [*prepared.mounts(), *granted_mounts(project), *ssh_setup.mounts(project)])


def _require_source(project: ApprovedProject, key: KeyPath, source: Path) -> None:
    there, folder = project.machine, project.workspace.folder
    if (found := project.machine.watched_identity(str(source))) is None:
        raise project.refusal(key, f"names {source}, which does not exist on {there.label}")
    # Approvals hold where a link leads on this machine only.
    if there.host and source.is_relative_to(folder) and not Path(found[0]).is_relative_to(folder):
        raise project.refusal(key, f"names {source}, which on {there.host} is a link out of the workspace")
