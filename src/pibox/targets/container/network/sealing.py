"""Gives a sealed box its gateway, and keeps commands out of a box that is less confined than its config says."""

import itertools
import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

from pibox.core.advice import advise
from pibox.core.errors import StepFailed
from pibox.project.approved import ApprovedProject
from pibox.project.config.destinations import Destination, parse_destination
from pibox.project.config.ports import parse_ports
from pibox.targets.container import access
from pibox.targets.container.box import Box
from pibox.targets.container.env import Keys
from pibox.targets.container.lookup import boxes_on
from pibox.targets.container.mounts import git, spellings, workspace_mounts
from pibox.targets.container.network import gateway_files, logins, outside, relay, running_gateway
from pibox.targets.container.network.gateway import Gateway
from pibox.targets.container.network.repositories import repositories_of
from pibox.targets.container.network.upstreams import PROVIDERS_PORT, PROXY_PORT
from pibox.targets.container.spec import BoxSpec
from pibox.targets.container.volume.turn import claimed
from pibox_entry.ready import NOTE


def require_valid(project: ApprovedProject) -> None:
    """Refuses a config that would defeat its own [seal] or box.hide."""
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


def require_one_spelling(project: ApprovedProject, mount_plan: workspace_mounts.MountPlan) -> None:
    """Refuses to hide a file that the disk also finds under another spelling."""
    if aliases := spellings.aliases(str(project.workspace.folder), mount_plan.hidden_of_kind("file")):
        path, spelling = (os.path.relpath(each, project.workspace.folder) for each in aliases[0])
        problem = (
            f"names {path}, but this disk also finds it as {spelling}, and a mount hides only one spelling of "
            "a file. Move the file into a folder that you hide, or out of the workspace"
        )
        raise project.refusal(["box", _key_that_hides(project, path)], problem)


def try_other_spellings(mount_plan: workspace_mounts.MountPlan, box: Box) -> list[str]:
    """Refuses a box that can read a hidden folder under another spelling. Returns a note if it can so write hooks."""
    folder = str(mount_plan.workspace.folder)
    own_hooks = f"{mount_plan.repository.own}/hooks"
    hooks = [
        each.target
        for each in mount_plan.repository.mounts
        if each.read_only and each.target == own_hooks and own_hooks.startswith(f"{folder}/")
    ]
    aliases = spellings.aliases(folder, [*mount_plan.hidden_of_kind("folder"), *hooks])
    bypasses = spellings.bypassing_mounts(box.id, aliases)
    if leaks := [alias for alias in bypasses if alias.path not in hooks]:
        message = f"The box can read the hidden {leaks[0].path} as {leaks[0].spelling}, so pibox runs no command in it."
        hint = "Move that folder out of the workspace, or keep the workspace on a case-sensitive disk."
        raise StepFailed("not-hidden", message, hint)
    return [f"On this disk the box can write git's hooks as {alias.spelling}." for alias in bypasses[:1]]


def _key_that_hides(project: ApprovedProject, path: str) -> str:
    return "hide" if any(f"{path}/".startswith(f"{each}/") for each in project.config.box.hide) else "env_file"


def exposed(mount_plan: workspace_mounts.MountPlan, box: Box) -> list[str]:
    """Returns the hidden paths that this box can read."""
    standing = {mount.target for mount in box.mounts if mount.read_only} - set(workspace_mounts.missing_mounts(box))
    return [path for path in mount_plan.masked if path not in standing]


def other_boxes(mount_plan: workspace_mounts.MountPlan) -> list[str]:
    """Returns a note for each other box on this folder that can still read a hidden path."""
    workspace = mount_plan.workspace
    boxes = [box for box in boxes_on(str(workspace.folder)) if box.running] if mount_plan.masked else []
    return [
        f"{box.name} can still read a hidden path. The next pibox command for that box replaces it."
        for box in boxes
        if exposed(mount_plan, box)
    ]


def require_confined(spec: BoxSpec, box: Box) -> None:
    """Refuses a busy, outdated box that can reach more than the config now allows."""
    hint = f"pibox runs no command in this box. Stop the work in it, or replace it now with: {advise('recreate')}"
    if paths := exposed(spec.mount_plan, box):
        raise StepFailed("not-hidden", f"The box can read {', '.join(paths)}, which should be hidden.", hint)
    if spec.sharing.seal not in ("", box.label("seal")):
        raise StepFailed("not-sealed", "The running box is not sealed in the way that the config now asks for.", hint)
    if found := access.excess(box, spec.access, spec.container.mounts):
        raise StepFailed("access-withdrawn", " ".join(found), hint)


def is_confined(spec: BoxSpec, box: Box) -> bool:
    try:
        require_confined(spec, box)
    except StepFailed:
        return False
    return True


def open_gateway(gateway: Gateway, box: Box, keys: Keys) -> tuple[list[str], list[str]]:
    """Starts the gateway if needed, and loads it. Returns a note for each key, and for each login, that is missing."""
    project, given = gateway.project, keys.for_gateway()
    if {*keys.sealed} - {*given}:  # a key that this shell lacks stays as an earlier one gave it
        given = running_gateway.held_keys(box.name) | given
    with ThreadPoolExecutor(2) as meanwhile:
        wanted = outside.login_providers(project.config)
        serving = meanwhile.submit(copy_context().run, logins.serve, project, box, given) if wanted else None
        is_new = not gateway.is_reusable(box)
        telling = meanwhile.submit(copy_context().run, _tell_the_agent, project, box) if is_new else None
        with claimed(box.label("volume"), own=box, beside=box.sharing, allowing=gateway.allowed):
            if is_new:
                gateway.start(box)
            gateway.load(given)
    if telling:
        telling.result()
    unset = [name for name in keys.sealed if name not in given]
    absent = [name for name in wanted if serving and name not in serving.result()]
    return (
        [f"{name} is not set in your shell, so the gateway cannot add it to requests." for name in unset],
        [f"You are not logged in to {name}. Run: {advise('login', name)}" for name in absent],
    )


def _tell_the_agent(project: ApprovedProject, box: Box) -> None:
    write = f"cat /opt/pibox/note/SKILL.md - >{NOTE}/SKILL.md"
    box.as_user.run("sh", "-c", write, stdin=gateway_files.note(project.config))


def allow_at_once(box: Box, more: list[Destination]) -> bool:
    """Adds to what the box's gateway allows, and closes no connection. Returns False if that needs a new gateway."""
    if (listed := running_gateway.read(box.name, "allowed")) is None:
        return False
    allowed = list(dict.fromkeys([*map(parse_destination, listed.decode().split()), *more]))
    with claimed(box.label("volume"), own=box, beside=box.sharing, allowing=allowed):
        running_gateway.load(box.name, gateway_files.allowing(allowed))
    return True


def inner_routes(box: Box) -> list[relay.Route]:
    if not box.label("seal"):
        return []
    ports = {"proxy": PROXY_PORT} if "proxy_port" in json.loads(box.label("seal")) else {}
    ports["providers"] = PROVIDERS_PORT
    return [(relay.serving_port(port), relay.to_socket(name)) for name, port in ports.items()]
