"""`list` and `prune`: everything on an engine that is pibox's own."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from pibox.core import files
from pibox.core.errors import BadInput
from pibox.core.process import size_text
from pibox.image import own_base
from pibox.image.base import known_base
from pibox.image.build import current_image
from pibox.image.builder import is_abandoned
from pibox.image.tools import CONTEXTS, tools_tag, trusted_bases
from pibox.project import trust
from pibox.project.approved import ApprovedProject
from pibox.project.lock.pair import LockPair
from pibox.project.workspace import Workspace
from pibox.system.console import Result
from pibox.system.engine import Engine, labels, owned
from pibox.system.engine.objects import Volume
from pibox.system.machine import Machine
from pibox.system.tables import rendered, text_table
from pibox.targets.container.box import Box
from pibox.targets.container.lookup import all_boxes

CONTAINER_KINDS = {
    labels.SERVICE: "service",
    labels.SNAPSHOTS: "keeper of checkpoints",
    labels.GUARD: "guard",
    labels.RELAY: "relay container",
    labels.HELPER: "helper container",
}
VOLUME_KINDS = {
    labels.SERVICE_DATA: "service data",
    labels.PRIVATE: "private folder",
    labels.RELAY: "relay volume",
    labels.SNAPSHOTS: "snapshots",
    labels.RUN: "volume of a run",
    labels.SPENDING: "count of spending",
    labels.LOGINS: "logins",
}
GONE = (
    "A box keeps its data after its workspace is gone. To copy that data into another project's box, run "
    "`pibox import VOLUME` there. To delete it, run `docker rm --force CONTAINER` and `docker volume rm "
    "VOLUME`."
)
NO_SIZE = (
    "A size is shown as ? if the engine did not report it. The engine may be measuring the volumes for another "
    "command, so run this again in a moment."
)
# An image that someone builds on one of ours has our label too, so the tag must be ours as well.
OURS = rf"pibox:(({'|'.join(CONTEXTS)}|base)-)?[0-9a-f]{{16}}"


class Listed(NamedTuple):
    name: str | None  # of the container
    box: str | None  # as --box names it
    state: str
    workspace: str
    workspace_exists: bool
    volume: str
    size: int | None  # of the volume, in bytes


class Other(NamedTuple):
    kind: str
    name: str
    size: int | None  # of a volume, in bytes


def own_volumes(engine: Engine) -> list[Volume]:
    return [each for each in engine.api.volumes() if any(name.startswith(labels.PREFIX) for name in each.labels)]


def everything(engine: Engine) -> tuple[list[Listed], list[Other]]:
    volumes = own_volumes(engine)
    containers = all_boxes(engine)
    sizes = engine.api.volume_sizes() if containers or volumes else {}
    return _boxes(engine.machine, containers, volumes, sizes), list(_others(engine, volumes, sizes))


def _others(engine: Engine, volumes: list[Volume], sizes: dict[str, int]) -> Iterator[Other]:
    kinds: dict[str, str] = {}
    for label, kind in CONTAINER_KINDS.items():
        for container in engine.api.containers(label=label):
            kinds.setdefault(container.name, kind)  # a keeper has the guard's label too
    yield from (Other(kind, name, None) for name, kind in kinds.items())
    for label, kind in VOLUME_KINDS.items():
        yield from (Other(kind, each.name, sizes.get(each.name)) for each in volumes if label in each.labels)
    yield from (
        Other("relay network", each.name, None) for each in engine.api.networks() if labels.RELAY in each.labels
    )
    tags = (tag for image in engine.api.images(labels.IMAGE) for tag in image.tags)
    yield from (Other("image", tag, None) for tag in sorted(tags) if tag.startswith("pibox:"))


def _boxes(there: Machine, containers: list[Box], volumes: list[Volume], sizes: dict[str, int]) -> list[Listed]:
    """Returns each box, and each home volume that has no box."""
    homes = [each for each in volumes if labels.WORKSPACE in each.labels]

    def listed(name: str | None, box: str | None, state: str, workspace: str, volume: str) -> Listed:
        exists = not there.is_gone(workspace)
        return Listed(name, box, state, workspace, exists, volume, sizes.get(volume))

    found = [
        listed(box.name, box.label("box") or None, box.state, box.label("workspace"), box.label("volume"))
        for box in containers
    ]
    unused = [home for home in homes if home.name not in {each.volume for each in found}]
    found += [listed(None, None, "absent", home.labels[labels.WORKSPACE], home.name) for home in unused]
    return sorted(found, key=lambda each: (each.workspace, each.box or ""))


def listing_result(boxes: list[Listed], others: list[Other]) -> Result:
    rows = (
        (
            each.workspace + ("" if each.workspace_exists else " (gone)"),
            each.box or "-",
            each.state,
            each.name or "-",
            each.volume,
            "?" if each.size is None else size_text(each.size),
        )
        for each in boxes
    )
    table = text_table(("Workspace", "Box", "State", "Container", "Volume", "Size"), rows)
    advice = [] if all(each.workspace_exists for each in boxes) else ["", GONE]
    advice += ["", NO_SIZE] if any(each.size is None for each in boxes) else []
    parts = [table, *advice] if boxes else ["There are no boxes."]
    if others:
        more = ((each.kind, each.name, "" if each.size is None else size_text(each.size)) for each in others)
        parts += ["", text_table(("pibox also has", "Name", "Size"), more)]
    fields = {"boxes": [each._asdict() for each in boxes], "other": [each._asdict() for each in others]}
    return Result(rendered(*parts), fields)


def prune(workspace: Workspace, *, dry_run: bool) -> list[str]:
    project = None
    with suppress(BadInput):  # with a broken config, there is no image to keep
        project = trust.as_approved(workspace)
    if not dry_run:
        files.delete_abandoned()
        owned.remove_abandoned(workspace.engine)
    return remove_unused(workspace.engine, project, dry_run=dry_run)


def remove_unused(engine: Engine, project: ApprovedProject | None, *, dry_run: bool) -> list[str]:
    """Returns the tags that were removed. The image for this project is kept."""
    images, in_use, kept = engine.api.images(labels.IMAGE), engine.api.images_in_use(), _current(engine, project)
    unused = (image for image in images if image.id not in in_use and all(map(_is_ours, image.tags)))
    tags = [tag for image in unused for tag in image.tags if tag not in kept]
    return [tag for tag in tags if dry_run or owned.untag(engine, tag, keep_layers=False)]


def _is_ours(tag: str) -> bool:
    return bool(re.fullmatch(OURS, tag)) or is_abandoned(tag)


def _current(engine: Engine, project: ApprovedProject | None) -> list[str]:
    with suppress(BadInput):
        if project and (image := current_image(project)):
            own = [own_base.tag_of(project)] if project.config.image.dockerfile else []
            known = (
                known_base(engine, name, LockPair(project).base) for name in {project.base, *trusted_bases(project)}
            )
            return [
                image.tag,
                *own,
                *(tools_tag(project, base, kind) for base in filter(None, known) for kind in CONTEXTS),
            ]
    return []
