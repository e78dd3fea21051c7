"""A helper container that sees the home directory as the box does, but cannot write to it."""

import os
from dataclasses import replace

from pibox.core.paths import BOX_HOME
from pibox.image.tools import tools_image
from pibox.project.approved import ApprovedProject
from pibox.system.engine.objects import Mount
from pibox.targets.container.mounts.workspace_mounts import plan_mounts
from pibox.targets.container.network.upstreams import box_variables
from pibox.targets.container.spec import granted_mounts
from pibox.targets.container.volume.helper import Helper, pi_folders

PRINT_ABSENT = 'for path; do [ -e "$path" ] || printf "%s\\0" "$path"; done'


def readonly_helper(project: ApprovedProject, image: str | None, *more_mounts: Mount) -> Helper:
    """Returns the helper. Without an `image` it has no packages. If there is no volume yet, it gets an empty one."""
    helper = Helper(
        project.engine,
        image or tools_image(project),
        project.volume if project.engine.api.volume(project.volume) else None,
    )
    mounts = [*granted_mounts(project, read_only=True), *plan_mounts(project).read_only_mounts()]
    # The engine cannot make a new mount point on a read-only volume.
    if in_home := [mount.target for mount in mounts if mount.target.startswith(f"{BOX_HOME}/")]:
        absent = os.fsdecode(helper.reading.run("sh", "-c", PRINT_ABSENT, "sh", *in_home).stdout).split("\0")
        mounts = [mount for mount in mounts if mount.target not in absent]
    seal = {"PIBOX_SEAL": box_variables(project.config).get("PIBOX_SEAL", "")}
    return replace(helper, mounts=[*mounts, *more_mounts], env=pi_folders(project) | seal)
