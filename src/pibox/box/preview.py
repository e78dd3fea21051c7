"""What `up` would do. It changes no lock, box or volume."""

import json
import tempfile
from dataclasses import dataclass

from pibox import engine, trust
from pibox.box.inspection import status
from pibox.box.spec import require_startable
from pibox.box.state import Report, Status
from pibox.box.viewing import viewer
from pibox.config.project import Project
from pibox.image.build import Image, current_image
from pibox.lock.pair import current_lock
from pibox.lock.update import outdated
from pibox.manifest import manifest
from pibox.pinning import require_current
from pibox.workspace import Workspace
from pibox_entry.converge import converge
from pibox_entry.places import Places


@dataclass(frozen=True)
class Preview:
    status: Status  # as it is now, with the planned report
    steps: list[str]


def preview(workspace: Workspace, ask: trust.Ask, *, locked: bool) -> Preview:
    project = trust.approved_project(workspace, ask)
    require_startable(project, only_look=True)
    lock = current_lock(project)
    if locked:
        require_current(project)
    now, image = status(workspace), current_image(project)
    steps = [f"lock {', '.join(names)}"] if (names := outdated(project, lock)) else []
    steps += [] if image else ["build the image"]
    if now.box and (now.box.work() if now.stale else now.box.running):
        return Preview(now, steps + (["keep the box, which is out of date but busy"] if now.stale else []))
    has_volume = engine.inspect("volume", project.volume) is not None
    steps += [] if has_volume else [f"create the volume {project.volume}"]
    steps += ["create the box" if now.box is None else "replace the box" if now.stale else "start the box"]
    return Preview(now._replace(report=_planned_start(project, image, has_volume)), steps)


def _planned_start(project: Project, image: Image | None, has_volume: bool) -> Report:
    if image:
        return _in_helper(project, image.id, b"")
    wanted, _ = manifest(project, None)
    if has_volume:
        return _in_helper(project, None, wanted.to_json().encode())
    with tempfile.TemporaryDirectory() as home:
        return converge(wanted, Places(home, f"{home}/.pi/agent"), dry_run=True, vendored=False)._asdict()


def _in_helper(project: Project, image: str | None, manifest_json: bytes) -> Report:
    with viewer(project, image) as helper:
        return dict(json.loads(helper.output(["/opt/pibox/bin/converge", "plan-start"], given=manifest_json)))
