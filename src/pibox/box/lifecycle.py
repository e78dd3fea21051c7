"""Removes a box with its helper containers."""

import logging

from pibox import certificates, relay, trust
from pibox.box import git, shortcut, switch
from pibox.box.state import Box, find_box
from pibox.config.project import Project
from pibox.grants import host_paths
from pibox.lock.npmrc import npmrc_file
from pibox.seal import journal, rules
from pibox.workspace import Workspace

log = logging.getLogger(__name__)


def inputs(project: Project) -> shortcut.Stamps:
    paths = host_paths(project)
    places = paths.pop("ssh.dir", []) + paths.pop("ssh.include", []) + paths.pop("box.env_file", [])
    places += [paths.pop(key)[0] for key in list(paths) if key.startswith("hosts.")]
    mounts, authorities = paths.pop("box.mounts", []), paths.pop("image.ca_certificates", certificates.default_files())
    registry_files = [npmrc_file(), *rules.pip_files()] if project.config.seal else []
    return {
        "place": shortcut.stamps("place", mounts + places),
        "file": shortcut.stamps(
            "file", [*authorities, *git.users_files(), *registry_files, trust.approvals_file(project.workspace)]
        ),
        "tree": shortcut.stamps("tree", [*shortcut.own_code(), *(path for each in paths.values() for path in each)]),
    }


def remove_box(workspace: Workspace) -> Box | None:
    box = find_box(workspace)
    switch.remove(switch.successor_name(workspace.name))
    if box and (work := box.work()):
        log.warning("Ending what runs in the box: %s", ", ".join(command[:60] for command in work[:5]))
    removed = switch.remove(workspace.name)
    journal.put_aside(workspace)
    relay.remove(workspace.name)
    return removed
