"""The personal config is the user's own, so a project needs no approval for what comes from there alone.

The exception is whatever hands the box a secret or a path of this machine. Each project asks for that in a few words.
"""

from pathlib import Path

from pibox.core import inputs
from pibox.core.errors import BadInput
from pibox.core.paths import config_folder
from pibox.project import last_use
from pibox.project.config.entries import parse_mount
from pibox.project.config.project import Project, project_of
from pibox.project.config.schema import Config
from pibox.project.trust import approvals, needs
from pibox.project.trust.approvals import IN_THE_LOCK, ON_THIS_HOST, Approvals, Difference, Grants
from pibox.project.workspace import Workspace, with_tilde

HANDING = ("box.pass_env", "box.env_file", "box.mounts", "box.volume", "seal.git", "ssh.")
SSH = {"agent": "your SSH agent", "mount": "your SSH keys"}


def keys_of_the_workspace(project: Project) -> list[str]:
    """Returns the keys that the agent could have written."""
    layers = (layer.content for layer in project.layers if layer.name != "personal")
    tables = [(name, table) for content in layers for name, table in content.items() if isinstance(table, dict)]
    return sorted({*(name for name, _ in tables), *(f"{name}.{key}" for name, table in tables for key in table)})


def carried(project: Project, approved: Approvals) -> Approvals:
    """Returns the approvals with what the personal config has changed since, as far as that needs no question."""
    for _ in range(2):  # a file is read only once its path is approved
        asked = needs.wanted(project, approved["grants"], native=False)["grants"]
        own = _own_changes(project, approved["grants"], asked)
        if not (free := [key for key in own if key not in asked or not _needs_a_question(project, key)]):
            break
        kept = {key: value for key, value in approved["grants"].items() if key not in free}
        approved = approved | {"grants": kept | {key: asked[key] for key in free if key in asked}}
    return approved


def short_question(project: Project, approved: Approvals, differences: list[Difference]) -> str | None:
    """Returns None unless all of the differences are from the personal config, and need no explanation."""
    asked = needs.wanted(project, approved["grants"], native=False)["grants"]
    keys = {each.key for each in differences}
    if not keys <= {*_own_changes(project, approved["grants"], asked)} - approvals.LOOSENED.keys():
        return None
    things = [thing for key in sorted(keys) for thing in _handed_by(project, key, asked[key])]
    return f"Your personal config gives this project's box {', '.join(dict.fromkeys(things))}."


def _own_changes(project: Project, approved: Grants, asked: Grants) -> list[str]:
    """A key that the workspace had at the last command does not count, since the agent may have deleted an override."""
    workspace, changed = project.workspace, approvals.differing_keys(approved, asked)
    earlier = last_use.read(workspace).workspace_keys if changed else None
    if not changed or (earlier is None and workspace.approvals_file.exists()):
        return []
    if _is_in_a_workspace(workspace, workspace.layer_files["personal"]):
        return []
    layers = tuple(layer for layer in project.layers if layer.name == "personal")
    try:
        own = needs.of_a_config(project_of(workspace, layers, project.readings), approved, project.config.is_confined)
    except BadInput:  # it is not valid by itself
        return []
    theirs = {*(earlier or ()), *keys_of_the_workspace(project)}

    def is_own(key: str) -> bool:
        is_theirs = key in theirs or any(key.startswith((f"{each}.", f"{each} ")) for each in theirs if "." in each)
        is_a_key = key.partition(".")[0] in Config.model_fields and not key.endswith(IN_THE_LOCK)
        return is_a_key and not is_theirs and own.get(key) == asked.get(key)

    return list(filter(is_own, changed))


def _is_in_a_workspace(workspace: Workspace, path: Path) -> bool:
    """Whether the agent of any project can write it, as it can in a repository of dotfiles."""
    real = inputs.real_path(path)
    others = (Workspace(folder, None).state for folder in (real, *real.parents))
    return workspace.agent_can_change(path) or any(map(Path.exists, others))


def _needs_a_question(project: Project, key: str) -> bool:
    """A file or a package is only copied, which is free unless an agent could have chosen what is copied."""
    if key.startswith(HANDING) or key.endswith(f".dev{ON_THIS_HOST}"):
        return True
    paths = approvals.host_paths(project)
    named = key.removesuffix(ON_THIS_HOST).replace(" (its files)", ".source")
    return any(
        _is_in_a_workspace(project.workspace, path)
        or not (project.real_path(path) == path or path.is_relative_to(config_folder()))
        for name in paths
        if named == name or named.startswith(f"{name}/")
        for path in paths[name]
    )


def _handed_by(project: Project, key: str, value: object) -> list[str]:
    config = project.config
    if key.endswith(ON_THIS_HOST) and isinstance(value, list):
        return [with_tilde(Path(path)) for path in value]
    return {
        "box.pass_env": config.box.pass_env,
        "box.env_file": [],  # its path has a key of its own
        "box.mounts": [f"the volume {each.source}" for each in map(parse_mount, config.box.mounts) if each.is_volume],
        "box.volume": [f"the volume {config.box.volume}"],
        "seal.git": [f"the repository {name}" for name in (config.seal.git if config.seal else ())],
        "ssh.keys": [SSH.get(config.ssh.keys, "")],
        "ssh.host_access": ["SSH access to this machine"],
    }.get(key, ["your SSH settings" if key.startswith("ssh.") else key])
