"""Removes a box with its helper containers."""

import logging

from pibox import certificates, trust
from pibox.box import git, shortcut
from pibox.config.project import Project
from pibox.grants import host_paths
from pibox.lock.npmrc import npmrc_file
from pibox.seal import rules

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
