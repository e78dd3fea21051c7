"""Finds every way in which a running box differs from its config in what it can reach. It changes nothing."""

import os

from pibox.project.approved import ApprovedProject
from pibox.targets.container import access, confinement, sidecars
from pibox.targets.container.box import Box
from pibox.targets.container.env import Keys
from pibox.targets.container.mounts import workspace_mounts
from pibox.targets.container.network import ports, relay
from pibox.targets.container.network.gateway import Gateway
from pibox.targets.container.sidecars import State
from pibox.targets.container.spec import BoxSpec
from pibox.targets.container.ssh import bundle


def of_container(spec: BoxSpec, box: Box) -> list[str]:
    """Returns the differences that only a new container removes."""
    if not box.speaks_our_protocol:
        return [confinement.OTHER_VERSION]
    wanted, mounts, masks = spec.access, spec.container.mounts, spec.mount_plan.masked
    found = access.excess(box, wanted, mounts)
    # seal.hidden tries the masks from inside the box.
    unmasked = [mount for mount in mounts if mount.target not in masks]
    found += access.shortfall(box, wanted, unmasked, workspace_mounts.missing_mounts(box))
    if box.label("seal") != spec.sharing.seal:
        found.append("The box is not sealed in the way that the config says.")
    if box.label("ssh") != spec.sharing.ssh:
        found.append("The box was made for another [ssh] table.")
    return found


def of_helpers(project: ApprovedProject, box: Box) -> list[str]:
    """Returns the differences that `up` removes even in a busy box."""
    found = []
    wanted = {each.role: each for each in ports.relays(project, box)}
    for role in (relay.OUTER, relay.INNER):
        running = project.engine.api.container(f"{box.name}-{role}")
        digest = wanted[role].digest if role in wanted else ""
        if running and running.running and sidecars.diff(digest, running) is State.OUTDATED:
            found.append("The ports that are connected are not the ones in the config.")
    if project.config.seal:
        found += Gateway(project, box.image_id).differences(box)
    if project.ssh.is_used:
        found += [f"The box has an outdated copy of {path}." for path in bundle.outdated_files(project)[:3]]
    return list(dict.fromkeys(found))


def of_keys(keys: Keys, held: dict[str, str]) -> list[str]:
    """Returns a sentence for each key of box.env_file that has changed since the gateway got it."""
    filed = {name: key for name, key in keys.for_gateway().items() if name not in os.environ}
    return [
        f"The gateway has another {name} than {keys.env_file}."
        for name in held
        if filed.get(name, held[name]) != held[name]
    ]
