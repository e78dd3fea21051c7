"""Brings a running box up to date without replacing it, after `add` or a change to inert defaults.

The box then has the files of another image than the one that it was created from. An `Update` records which.
"""

import json
import tempfile
from collections.abc import Callable
from typing import IO

from pibox.core.content import tar_of
from pibox.core.files import write_atomically
from pibox.core.process import blocks
from pibox.image.build import BuiltImage, current_image, current_tag
from pibox.image.recipe import Recipe, load_the_same
from pibox.project.approved import ApprovedProject
from pibox.project.pinning import named_pins
from pibox.system.exec import LONG
from pibox.targets import sessions, up_cache
from pibox.targets.container import gateway, services
from pibox.targets.container.box import Box, Update, update_file
from pibox.targets.container.helper import Helper
from pibox.targets.container.lookup import containers_on, find_box
from pibox.targets.container.spec import BoxSpec
from pibox.targets.container.volume import volume_mutex
from pibox_entry.manifest import IMAGE_MANIFEST, parse_manifest


def image_for(project: ApprovedProject, box: Box | None) -> BuiltImage | None:
    """Returns the config's image. If that has never been built, a box that has its defaults stands in for it."""
    if (image := current_image(project)) or not (box and box.update and box.state != "stopped"):
        return image
    return BuiltImage(box.image_id, box.update.tag) if box.update.tag == current_tag(project) else None


def give_defaults(recipe: Recipe) -> BuiltImage | None:
    """Returns None unless the project's box runs, and lacks nothing but inert defaults."""
    project, box = recipe.project, find_box(recipe.project.workspace)
    if not (box and box.running and box.speaks_our_protocol and load_the_same(held := _tag_of(box), recipe.tag)):
        return None
    if held == recipe.tag and not box.update:
        return None
    if not BoxSpec(project, BuiltImage(box.image_id, held)).describes(box):
        return None

    def copy(into: Box) -> None:
        with tar_of({f"opt/{path}": content for path, content in recipe.defaults.items()}) as archive:
            _unpack(archive, into)

    is_given = held == recipe.tag or _update(recipe, lambda each: _tag_of(each) == held, copy, has_programs=False)
    return BuiltImage(box.image_id, recipe.tag) if is_given else None


def give_additions(before: Recipe, after: Recipe) -> bool:
    """Returns False if no box runs, or if one would also get another version of something that it may be using."""
    engine, old = after.project.engine, after.project.engine.api.image(before.tag)

    had, has = (named_pins(each.lock) for each in (before, after))
    if before.project.mounts != after.project.mounts or any(has.get(name, pin) != pin for name, pin in had.items()):
        return False

    def is_fit(box: Box) -> bool:
        update = box.update
        was_current = update.tag == before.tag if update else bool(old and old.id == box.image_id)
        if was_current:
            return True
        if (update.system if update else box.label("system")) != before.system_digest:
            return False
        pins, held = after.lock.pins, parse_manifest(box.as_user.run("/bin/cat", IMAGE_MANIFEST).text).packages
        return all(each.pin == pins[each.name].fingerprint for each in held if each.name in pins)

    def copy(into: Box) -> None:
        image, listing = Helper(engine, after.tag, None).reading, into.as_user.call("in-place.listing")
        with tempfile.TemporaryFile() as archive:
            with image.stream(*image.command("in-place.pack"), stdin=True, bulk=True) as packing:
                packing.stdin.write(json.dumps(listing).encode())
                packing.end_input()
                archive.writelines(blocks(packing.stdout, f"Copying it into {into.name}"))
            archive.seek(0)
            _unpack(archive, into)

    return _update(after, is_fit, copy, has_programs=True)


def _tag_of(box: Box) -> str:
    return box.update.tag if box.update else box.label("tag")


def _unpack(archive: IO[bytes], box: Box) -> None:
    """The engine does it, so no process of root's ever runs beside the agent, and the box needs no network."""
    box.engine.run("cp", "-", f"{box.id}:/", stdin=archive, timeout=LONG)


def _update(recipe: Recipe, is_fit: Callable[[Box], bool], copy: Callable[[Box], None], *, has_programs: bool) -> bool:
    """Updates all the boxes on the home volume, or none. Otherwise they would undo each other's registrations."""
    project, workspace = recipe.project, recipe.project.workspace
    with volume_mutex(project.engine, project.volume):
        found = (box for box in containers_on(project.engine, project.volume) if box.has_home(project.volume))
        boxes = [box for box in found if box.state != "stopped" and not services.box_of(box)]
        is_ours = all(box.running and box.label("main") == str(workspace.main_folder) for box in boxes)
        if not (boxes and is_ours and all(map(is_fit, boxes))):
            return False
        for box in boxes:
            up_cache.invalidate(workspace._replace(box=box.label("box") or None))
            home, with_programs = box.sharing.home, has_programs or bool(box.update and box.update.has_programs)
            _record(box, Update(box.id, "", home, "", with_programs))  # after a kill, the box counts as out of date
            copy(box)
            box.as_user.call("in-place.adopt", old_home=home)
            _record(box, Update(box.id, recipe.tag, recipe.home_digest, recipe.system_digest, with_programs))
            gateway.tell_the_agent(project, box)
        if has_programs:  # `up` converges by itself
            sessions.log_report(sessions.converge(boxes[0].as_user))
    return True


def _record(box: Box, update: Update) -> None:
    write_atomically(update_file(box.name), json.dumps(update).encode())
