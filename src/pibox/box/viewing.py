"""A helper container that sees the home directory as the box does, but cannot write to it."""

from dataclasses import replace

from pibox.box.spec import granted_mounts
from pibox.config.project import Project
from pibox.engine import docker_api
from pibox.engine.objects import Mount
from pibox.image.tools import tools_image
from pibox.seal.upstreams import box_variables
from pibox.volume.helper import Helper
from pibox.workspace import BOX_HOME

PRINT_ABSENT = 'for path; do [ -e "$path" ] || printf "%s\\0" "$path"; done'


def viewer(project: Project, image: str | None, *more_mounts: Mount) -> Helper:
    """Without an `image`, the helper has no packages. If there is no volume yet, it gets an empty one."""
    folder = str(project.workspace.folder)
    helper = Helper(image or tools_image(project), project.volume if docker_api.volume(project.volume) else None)
    mounts = [*granted_mounts(project, read_only=True), Mount("bind", folder, folder, read_only=True)]
    # The engine cannot make a new mount point on a read-only volume.
    if in_home := [mount.target for mount in mounts if mount.target.startswith(f"{BOX_HOME}/")]:
        absent = helper.output(["sh", "-c", PRINT_ABSENT, "sh", *in_home]).split("\0")
        mounts = [mount for mount in mounts if mount.target not in absent]
    seal = {"PIBOX_SEAL": box_variables(project.config).get("PIBOX_SEAL", "")}
    return replace(helper, mounts=[*mounts, *more_mounts], env=project.config.box.env | seal)
