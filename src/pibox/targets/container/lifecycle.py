"""Removes a box with its helper containers."""

import logging

from pibox.project import certificates, trust
from pibox.project.config.project import Project
from pibox.project.lock.npmrc import npmrc_file
from pibox.project.trust.grants import host_paths
from pibox.targets.container import up_cache
from pibox.targets.container.mounts import git
from pibox.targets.container.network import rules

log = logging.getLogger(__name__)


def inputs(project: Project) -> up_cache.Stamps:
    paths = host_paths(project)
    places = paths.pop("ssh.dir", []) + paths.pop("ssh.include", []) + paths.pop("box.env_file", [])
    places += [paths.pop(key)[0] for key in list(paths) if key.startswith("hosts.")]
    mounts, authorities = paths.pop("box.mounts", []), paths.pop("image.ca_certificates", certificates.default_files())
    registry_files = [npmrc_file(), *rules.pip_files()] if project.config.seal else []
    return {
        "place": up_cache.stamps("place", mounts + places),
        "file": up_cache.stamps(
            "file", [*authorities, *git.users_files(), *registry_files, trust.approvals_file(project.workspace)]
        ),
        "tree": up_cache.stamps("tree", [*up_cache.own_code(), *(path for each in paths.values() for path in each)]),
    }
