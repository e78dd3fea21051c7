"""The image of the pi that holds the user's logins. It has no package, and a project decides only pi's version."""

import hashlib
import logging
import os

import nodesemver

from pibox.core.paths import data_folder
from pibox.image.build import build
from pibox.image.builder import one_build_of
from pibox.image.resolver import pin
from pibox.project.approved import ApprovedProject
from pibox.project.lock.pair import current_lock
from pibox.project.lock.pinning import LockOptions
from pibox.system.engine.docker_cli import Engine

log = logging.getLogger(__name__)
OLDEST_PI = "1.5.1"  # the first with `pi auth login`


def user_id() -> str:
    """Tells apart the users of one engine."""
    return hashlib.sha256(os.fsencode(data_folder())).hexdigest()[:10]


def _tag() -> str:
    return f"pibox:logins-{user_id()}"


def has_login_image(engine: Engine) -> bool:
    return engine.api.own_image(_tag()) is not None


def login_image(project: ApprovedProject, *, renew: bool = False) -> str:
    """Returns the image's id. It is built if there is none, or with `renew`, and then has the project's pi version."""
    with one_build_of(project.machine, tag := _tag()):
        if (found := project.engine.api.own_image(tag)) and not renew:
            return found.id
        log.info("Preparing the pi that keeps your logins")
        bare = project.for_logins(_pi_version(project))
        image = build(bare, pin(bare, LockOptions()).new)
        project.engine.api.tag(image.id, tag)
        return image.id


def _pi_version(project: ApprovedProject) -> str:
    lock = current_lock(project)
    version = nodesemver.parse(lock.pi.version or "", loose=False) if lock else None
    return str(version.version) if version and nodesemver.gte(version, OLDEST_PI, loose=False) else "latest"
