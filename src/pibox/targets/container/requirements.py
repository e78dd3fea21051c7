"""Refuses a config whose box cannot start. This comes before a build, so that a wrong path costs only seconds."""

import itertools
import os
from pathlib import Path

from pibox.core.errors import BadInput
from pibox.project.approved import ApprovedProject
from pibox.project.config.entries import parse_ports
from pibox.project.config.lines import KeyPath
from pibox.project.private_paths import is_pattern
from pibox.system import machine
from pibox.targets.box import git, mounts, seal, services
from pibox.targets.box.seal import PROVIDERS_PORT, PROXY_PORT, repositories_of
from pibox.targets.container import ssh
from pibox.targets.container.spec import granted_mounts
from pibox_entry.guard.names import spellings_of


def require_startable(project: ApprovedProject, *, only_look: bool = False) -> None:
    """Checks the config's paths and network. Unless `only_look` is set, it creates the folders that get a mount."""
    ssh.require_valid(project)
    require_valid_seal(project)
    network = project.config.box.network
    if network not in ("bridge", "host", "none") and not project.engine.api.network(network):
        raise project.refusal(["box", "network"], "names a Docker network that does not exist")
    if not project.machine.host and machine.docker_is_a_snap() and project.workspace.root.is_relative_to("/tmp"):
        message = f"Docker is installed as a snap, which has its own /tmp and cannot see {project.workspace.root}."
        raise BadInput("workspace-refused", message, "Move the project into your home directory.")
    private = [each for each in project.config.box.private if not is_pattern(each)]
    if private and (tracked := git.tracked(project.workspace, private, ignore_failure=True)):
        problem = f"contains {tracked[0]}, which git tracks. In the box that file would look deleted"
        raise project.refusal(["box", "private"], problem)
    prepared = mounts.plan_mounts(project, prepare=not only_look)
    require_few_spellings(project, prepared)
    targets = {str(project.workspace.folder / path) for path in (".", *prepared.private, *prepared.hidden)}
    targets |= {mount.target for mount in prepared.repository.mounts}
    for key, mount in project.mounts:
        if not mount.is_volume:
            _require_source(project, key, project.path_there(mount.source))
        if mount.target in targets:
            raise project.refusal(key, f"is mounted at {mount.target}, which another mount already uses")
        targets.add(mount.target)
    if project.config.services or project.config.box.docker:
        services.require_valid(project, [*prepared.mounts(), *granted_mounts(project), *ssh.mounts(project)])


def _require_source(project: ApprovedProject, key: KeyPath, source: Path) -> None:
    there, folder = project.machine, project.workspace.folder
    if (found := project.machine.watched_identity(str(source))) is None:
        raise project.refusal(key, f"names {source}, which does not exist on {there.label}")
    # Approvals hold where a link leads on this machine only.
    if there.host and source.is_relative_to(folder) and not Path(found[0]).is_relative_to(folder):
        raise project.refusal(key, f"names {source}, which on {there.host} is a link out of the workspace")


def require_valid_seal(project: ApprovedProject) -> None:
    if project.config.seal:
        _require_sealable(project)
    if project.hidden:
        _require_hideable(project)


def _require_sealable(project: ApprovedProject) -> None:
    config = project.config
    assert config.seal
    for name, table in itertools.product(seal.secret_variables(config), ("box", "image")):
        if name in getattr(config, table).env:
            problem = "is an API key or token, which must stay out of a sealed box. Export it in your shell instead"
            raise project.refusal([table, "env", name], problem)
    names = [each.name for each in repositories_of(config)]
    has_providers = bool(seal.upstreams_of(seal.box_config(project)))
    conflicts = [
        ("allow", config.seal.open, "has no effect with open = true, which lets the box reach every host"),
        (
            "open",
            config.box.network == "host",
            'with network = "host" would let every user of the machine use your keys',
        ),
        ("max_cost", not has_providers, "counts only what goes through the gateway. Add [seal.providers.NAME]"),
        ("proxy_login_env", not config.seal.proxy, "needs seal.proxy"),
        ("no_proxy", not config.seal.proxy, "needs seal.proxy"),
        ("git", len({*names}) < len(names), "names a repository twice"),
    ]
    for key, is_conflict, problem in conflicts:
        if is_conflict and key in config.seal.model_dump(exclude_defaults=True):
            raise project.refusal(["seal", key], problem)
    for key in ("ports", "host_ports"):
        if {PROXY_PORT, PROVIDERS_PORT} & {parse_ports(each).box for each in getattr(config.box, key)}:
            problem = f"uses port {PROXY_PORT} or {PROVIDERS_PORT}, which a sealed box needs for its gateway"
            raise project.refusal(["box", key], problem)


def _require_hideable(project: ApprovedProject) -> None:
    for key, mount in project.mounts:
        if not mount.is_volume and (path := project.hidden_in(project.host_path(mount.source))):
            raise project.refusal(key, f"would expose the hidden {path}")
    for path, private in itertools.product(project.hidden, project.config.box.private):
        if f"{path}/".startswith(f"{private}/") or private.startswith(f"{path}/"):
            raise project.refusal(["box", "private"], f"has {private}, which overlaps the hidden {path}")
    if tracked := git.tracked(project.workspace, project.hidden):
        problem = f"names {tracked[0]}, which git tracks. The agent could read it from git's history"
        raise project.refusal(["box", _key_that_hides(project, tracked[0])], problem)


def require_few_spellings(project: ApprovedProject, mount_plan: mounts.MountPlan) -> None:
    """Refuses to hide a file that the disk finds under more spellings than can be hidden."""
    files = [path for path in mount_plan.hidden_of_kind("file") if spellings_of(os.path.basename(path)) is None]
    if aliases := mounts.aliases(project.machine, str(project.workspace.folder), files):
        path, spelling = (os.path.relpath(each, project.workspace.folder) for each in aliases[0])
        problem = (
            f"names {path}, but this disk also finds it as {spelling}, and the name has too many spellings to hide "
            "them all. Move the file into a folder that you hide, or out of the workspace"
        )
        raise project.refusal(["box", _key_that_hides(project, path)], problem)


def _key_that_hides(project: ApprovedProject, path: str) -> str:
    return "hide" if any(f"{path}/".startswith(f"{each}/") for each in project.config.box.hide) else "env_file"
