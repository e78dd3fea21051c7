"""Makes an ApprovedProject from a config, by leaving out whatever is not approved."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from pibox.project.approved import ApprovedProject
from pibox.project.config.project import Project
from pibox.project.config.schema import FREE, BoxTable, Config
from pibox.project.last_use import confine
from pibox.project.trust.approvals import (
    DOCKERFILE,
    IN_THE_LOCK,
    ON_THIS_HOST,
    Grants,
    access_grants,
    differing_keys,
    host_paths,
    image_grants,
    package_grants,
)


def whole(project: Project) -> ApprovedProject:
    return ApprovedProject(project.workspace, project.layers, project.config, project.readings)


def approved_part(project: Project, approved: Grants) -> ApprovedProject:
    """Gives each changed key its approved value, and drops each key with a path that does not lead where it did."""
    is_confined = confine(approved)
    image = {key: value for key, value in image_grants(project).items() if is_confined and _is_access(key)}
    asked = access_grants(project) | image
    approved = {key: value for key, value in approved.items() if _is_access(key)}
    if not (changed := differing_keys(approved, asked)):
        return whole(project)
    content = project.config.model_dump(exclude_defaults=True)
    for key in (key for key in changed if not key.endswith(ON_THIS_HOST)):
        _set(content, key, approved.get(key))
    reset = _with(project, content)
    moved = (key for key, paths in access_grants(reset).items() if approved.get(key) != paths)
    kept = without(reset, [key.removesuffix(ON_THIS_HOST) for key in moved])
    names = tuple(dict.fromkeys(key.removesuffix(ON_THIS_HOST) for key in changed))
    return ApprovedProject(project.workspace, project.layers, kept.config, project.readings, unapproved=names)


def with_access_of(project: ApprovedProject, other: ApprovedProject) -> ApprovedProject:
    """Keeps what the image was built from, and takes everything that reaches outside the box from `other`."""
    guarded = {
        name: getattr(other.config.box, name) for name, key in BoxTable.model_fields.items() if FREE not in key.metadata
    }
    unmounted = {name for name, source in project.dev_outside.items() if other.dev_outside.get(name) != source}
    changed = {
        "box": project.config.box.model_copy(update=guarded),
        "seal": other.config.seal,
        "ssh": other.config.ssh,
        "packages": {name: each for name, each in project.config.packages.items() if name not in unmounted},
    }
    return replace(
        project, config=project.config.model_copy(update=changed), readings=project.readings | other.readings
    )


def overridden_code(ours: ApprovedProject) -> list[str]:
    """Returns the keys of a confined project's pibox.toml that a build would run, and that an override hides."""
    seen, teams = (image_grants(each) | package_grants(each) for each in (ours, ours.team))
    return [key for key in teams if ours.config.is_confined and teams[key] != seen.get(key)]


def overridden_paths(ours: ApprovedProject) -> list[str]:
    """Returns the paths in pibox.toml that a build would read, and that an override has kept from approval."""
    seen, team = host_paths(ours), ours.team
    outside = access_grants(team)
    return [
        key
        for key, paths in host_paths(team).items()
        if key.startswith(("files.", "packages.", "image."))
        and seen.get(key) != paths
        and (key + ON_THIS_HOST in outside or any(map(ours.hidden_in, paths)))
    ]


def for_the_team(ours: ApprovedProject) -> ApprovedProject:
    """Returns the build inputs of pibox.toml alone, without the `overridden_paths`."""
    kept = without(ours.team, overridden_paths(ours)).config
    image = kept.image.model_copy(update={"network": ours.config.image.network})
    box = BoxTable().model_copy(update={"hide": ours.hidden})
    inputs = {name: getattr(kept, name) for name in ("pi", "tools", "packages", "settings", "files")}
    config = Config(image=image, box=box, **inputs)
    same = {name for name, package in kept.packages.items() if package == ours.config.packages.get(name)}
    same |= {"pi"} if kept.pi.version == ours.config.pi.version else set()
    with_logins = None if ours.with_logins is None else ours.with_logins & same
    return replace(whole(Project(ours.workspace, ours.team.layers, config, ours.readings)), with_logins=with_logins)


def without(project: Project, path_keys: Collection[str]) -> Project:
    """Returns the project without these keys of `host_paths`."""
    content = project.config.model_dump(exclude_defaults=True)
    for key in path_keys:
        table, _, name = key.partition(".")
        if key == "ssh.dir":
            content.get("ssh", {}).pop("keys", None)
        _set(content, f"{table}.{name.rpartition('.')[0]}" if table in ("packages", "hosts") else key, None)
    return _with(project, content) if path_keys else project


def _is_access(key: str) -> bool:
    """Whether a grant is a path or a key of a guarded table, and not one of a confined project's packages or pins."""
    if key.endswith(ON_THIS_HOST):
        return True
    field = Config.model_fields.get(key.partition(".")[0])
    return bool(field and FREE not in field.metadata) and not key.endswith((IN_THE_LOCK, DOCKERFILE))


def _set(content: dict[str, Any], key: str, value: Any) -> None:
    """None removes the key."""
    table, _, name = key.partition(".")
    if not name:  # the table [seal] itself, which sorts before its keys
        content[table] = (content.get(table) or {}) if value else None
    elif value is None:
        (content.get(table) or {}).pop(name, None)
    else:
        content.setdefault(table, {})[name] = value


def _with(project: Project, content: dict[str, Any]) -> Project:
    return Project(project.workspace, project.layers, Config.model_validate(content), project.readings)
