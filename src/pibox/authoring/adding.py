"""`pibox add`: the file is written only once pi has loaded the package."""

import re
import tomllib
from collections.abc import Callable
from typing import Any

from pibox import trust
from pibox.authoring.outcome import Edited
from pibox.authoring.wish import Wish
from pibox.config.edit import Edit, ignore_local_file
from pibox.config.editing import section, with_additions
from pibox.config.merge import merged
from pibox.config.project import Project
from pibox.errors import BadInput, PiboxError
from pibox.image.build import build, probe, retag
from pibox.image.pinning import pin
from pibox.native import lifecycle as native
from pibox.native.site import Site
from pibox.native.wanted import Wanted
from pibox.pinning import Moves, Pinning, changing, turn_at_lock
from pibox.proof import Proof
from pibox.workspace import Workspace

Tried = tuple[Pinning, Proof, Callable[[Project], None]]  # the last is told the config as it was written


def add(workspace: Workspace, ask: trust.Ask, wish: Wish, layer: str, *, natively: bool) -> Edited:
    with changing(workspace):
        before = trust.approved_project(workspace, ask, native=natively)
        edit = Edit(before, layer)
        text = _with_wish(before, edit, wish)
        trial, names = edit.applied(before, text), _names(wish)
        with turn_at_lock(trial, moving=True):
            try:
                pinning, proof, finish = (_try_natively if natively else _try_in_image)(trial)
            except PiboxError as error:
                is_the_packages = error.code in ("probe-failed", "unknown-package", "vendor")
                hint = "Check the source, or try another version of it." if is_the_packages else error.hint
                error.hint = f"{edit.file} and the lock are unchanged. {hint}".strip()
                raise
            own = tomllib.loads(text).get("packages", {})
            for seen in (each for each in proof.packages if each["name"] in names and each["name"] in own):
                text = with_additions(text, section(("packages", seen["name"]), _expectation(seen)))
            after, done = edit.applied(before, text), Edited(notes=wish.notes)
            if text != edit.text:
                edit.write(text)
                done.files.append(edit.file)
            done.approved = trust.follow_edit(before, after)
            done.files += pinning.save()
        finish(after)
    if layer == "local" and (ignoring := ignore_local_file(workspace.root)):
        done.files.append(ignoring)
    done.packages = {name: after.config.packages[name].expect.model_dump(exclude_defaults=True) for name in names}
    return done


def _names(wish: Wish) -> list[str]:
    return list(dict.fromkeys(name for part in wish.parts for name in tomllib.loads(part).get("packages", {})))


def _with_wish(project: Project, edit: Edit, wish: Wish) -> str:
    name, source = wish.source or ("", "")
    if (there := project.config.packages.get(name)) and there.source != source:
        hint = f"Nothing was changed. Give the new one a --name, or first run: pibox remove {name}"
        raise BadInput("usage", f"There is a package {name} already, from {there.source}.", hint)
    # An array replaces the one below it. The personal file is left out: it is nobody else's business.
    below = merged(each.content for each in project.layers if edit.layer == "local" and each.name != "local")
    text = edit.text
    for part in wish.parts:
        text = with_additions(text, part, below)
    return text


def _expectation(seen: dict[str, Any]) -> dict[str, Any]:
    # pi numbers a command that two extensions register.
    seen = {**seen, "commands": [name for name in seen["commands"] if not re.search(r":\d+$", name)]}
    found = {kind: seen[kind] for kind in ("tools", "commands", "skills", "flags") if seen[kind]}
    found = found or ({"extensions": seen["extensions"]} if seen["extensions"] else {})
    return {"expect": found} if found else {}


def _try_in_image(project: Project) -> Tried:
    pinning = pin(project.building, Moves())
    image = build(pinning)
    proof = image.proof or probe(image.id, project, pinning.new)
    return pinning, proof, lambda written: retag(image, written.building, pinning)


def _try_natively(project: Project) -> Tried:
    site = Site(project.workspace)
    with native.leaving_it_untouched(site):
        pinning = native.pin(site, project, Moves())
        goal = Wanted(site, project, pinning.new)
        _, proof = native.build(goal, site.ask("look", wanted=goal.described, apply=False))
    return pinning, proof, lambda _: None
