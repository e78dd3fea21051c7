"""Keeps commands out of a box that is less confined than its config says."""

from pibox.core.advice import advise
from pibox.core.errors import StepFailed
from pibox.targets.container import access
from pibox.targets.container.box import Box
from pibox.targets.container.lookup import boxes_on
from pibox.targets.container.mounts import spellings, workspace_mounts
from pibox.targets.container.spec import BoxSpec

OTHER_VERSION = "Another version of pibox has started this box."


def try_other_spellings(mount_plan: workspace_mounts.MountPlan, box: Box) -> list[str]:
    """Refuses a box that can read a hidden path under another spelling. Returns a note if it can so write hooks."""
    folder = str(mount_plan.workspace.folder)
    own_hooks = f"{mount_plan.repository.own}/hooks"
    hooks = [
        each.target
        for each in mount_plan.repository.mounts
        if each.read_only and each.target == own_hooks and own_hooks.startswith(f"{folder}/")
    ]
    aliases = spellings.aliases(box.engine.machine, folder, [*mount_plan.masked, *hooks])
    bypasses = spellings.bypassing_mounts(box.engine.exec_in(box.id), aliases)
    if leaks := [alias for alias in bypasses if alias.path not in hooks]:
        message = f"The box can read the hidden {leaks[0].path} as {leaks[0].spelling}, so pibox runs no command in it."
        hint = "Move it out of the workspace, or keep the workspace on a case-sensitive disk."
        raise StepFailed("not-hidden", message, hint)
    return [f"On this disk the box can write git's hooks as {alias.spelling}." for alias in bypasses[:1]]


def exposed(mount_plan: workspace_mounts.MountPlan, box: Box) -> list[str]:
    """Returns the hidden paths that this box can read."""
    if not box.running:
        return [path for path in mount_plan.masked if path not in workspace_mounts.masks_of(box)]
    pinned = {mount.target for mount in box.mounts if not mount.read_only}  # such as the folder above another mask
    unmounted = workspace_mounts.without_mount(box, mount_plan.masked)
    return [path for path in mount_plan.masked if path in pinned or path in unmounted]


def other_boxes(mount_plan: workspace_mounts.MountPlan) -> list[str]:
    """Returns a note for each other box on this folder that can still read a hidden path."""
    workspace = mount_plan.workspace
    boxes = (
        [box for box in boxes_on(mount_plan.workspace.engine, str(workspace.folder)) if box.running]
        if mount_plan.masked
        else []
    )
    return [
        f"{box.name} can still read a hidden path. The next pibox command for that box replaces it."
        for box in boxes
        if exposed(mount_plan, box)
    ]


def require_confined(spec: BoxSpec, box: Box) -> None:
    """Refuses a busy, outdated box that can reach more than the config now allows."""
    hint = f"pibox runs no command in this box. Stop the work in it, or replace it now with: {advise('recreate')}"
    if not box.speaks_our_protocol:
        raise StepFailed("box-stale", OTHER_VERSION, hint)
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
