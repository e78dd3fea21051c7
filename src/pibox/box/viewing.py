"""A helper that sees the home directory as the box does, with all of it read-only."""

from collections.abc import Iterator
from contextlib import contextmanager

from pibox import engine
from pibox.box.spec import mount_options, variables
from pibox.config.project import Project
from pibox.image.tools import tools_image
from pibox.seal.upstreams import box_variables
from pibox.volume.helper import Helper
from pibox.workspace import BOX_HOME


@contextmanager
def viewer(project: Project, image: str | None, *options: str) -> Iterator[Helper]:
    """Without an `image`, it has no packages. Without a volume yet, it has an empty one."""
    root = str(project.workspace.folder)
    helper = Helper(image or tools_image(project), project.volume if engine.inspect("volume", project.volume) else None)
    mounts = mount_options(project, read_only=True)
    mounts[root] = engine.mount_option(type="bind", source=root, target=root, readonly="true")
    # The engine cannot make a new mount point on a read-only volume.
    if in_home := [target for target in mounts if target.startswith(f"{BOX_HOME}/")]:
        absent = helper.output(
            ["sh", "-c", 'for path; do [ -e "$path" ] || printf "%s\\0" "$path"; done', "sh", *in_home]
        )
        mounts = {target: option for target, option in mounts.items() if target not in absent.split("\0")}
    seal = f"--env=PIBOX_SEAL={box_variables(project.config).get('PIBOX_SEAL', '')}"
    with variables(project) as given:
        yield Helper(helper.image, helper.volume, [*given, *mounts.values(), seal, *options])
