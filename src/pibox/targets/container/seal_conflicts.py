"""Refuses a config that would defeat its own [seal] or box.hide."""

import itertools
import os

from pibox.project.approved import ApprovedProject
from pibox.project.config.ports import parse_ports
from pibox.targets.container.mounts import git, spellings, workspace_mounts
from pibox.targets.container.network import outside
from pibox.targets.container.network.repositories import repositories_of
from pibox.targets.container.network.upstreams import PROVIDERS_PORT, PROXY_PORT
from pibox_entry.guard.names import spellings_of


def require_valid(project: ApprovedProject) -> None:
    if project.config.seal:
        _require_sealable(project)
    if project.hidden:
        _require_hideable(project)


def _require_sealable(project: ApprovedProject) -> None:
    config = project.config
    assert config.seal
    for name, table in itertools.product(outside.secret_variables(config), ("box", "image")):
        if name in getattr(config, table).env:
            problem = "is an API key or token, which must stay out of a sealed box. Export it in your shell instead"
            raise project.refusal([table, "env", name], problem)
    names = [each.name for each in repositories_of(config)]
    conflicts = [
        ("allow", config.seal.open, "has no effect with open = true, which lets the box reach every host"),
        (
            "open",
            config.box.network == "host",
            'with network = "host" would let every user of the machine use your keys',
        ),
        ("max_cost", not config.seal.providers, "counts only what goes through the gateway. Add [seal.providers.NAME]"),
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


def require_few_spellings(project: ApprovedProject, mount_plan: workspace_mounts.MountPlan) -> None:
    """Refuses to hide a file that the disk finds under more spellings than can be hidden."""
    files = [path for path in mount_plan.hidden_of_kind("file") if spellings_of(os.path.basename(path)) is None]
    if aliases := spellings.aliases(project.machine, str(project.workspace.folder), files):
        path, spelling = (os.path.relpath(each, project.workspace.folder) for each in aliases[0])
        problem = (
            f"names {path}, but this disk also finds it as {spelling}, and the name has too many spellings to hide "
            "them all. Move the file into a folder that you hide, or out of the workspace"
        )
        raise project.refusal(["box", _key_that_hides(project, path)], problem)


def _key_that_hides(project: ApprovedProject, path: str) -> str:
    return "hide" if any(f"{path}/".startswith(f"{each}/") for each in project.config.box.hide) else "env_file"
