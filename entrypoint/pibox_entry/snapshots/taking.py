"""Takes a snapshot."""

from __future__ import annotations

import os
import shutil
import time
from collections import Counter
from typing import NamedTuple

from ..actions import Obstacle
from .refs import Tracked, read_refs
from .scan import Entry, TooMany, Tree, scan
from .scope import HOME, WORKSPACE, Scope
from .store import Part, Snapshot, Store

SIZE_LIMIT, FILE_LIMIT = 10 * 2**30, 300_000
SPARE_ROOM = 100 * 2**20
NAMES = {WORKSPACE: "The workspace", HOME: "pi's folder"}


class Found(NamedTuple):
    roots: list[str]
    tree: Tree


def before_pi(store: Store, scope: Scope) -> tuple[Snapshot, list[str]]:
    """Returns the snapshot, and a warning for anything that should be in it and is not."""
    found, warnings = {}, []
    for part in (WORKSPACE, HOME):
        try:
            found[part] = _within_limits(part, scope)
        except Obstacle as obstacle:
            warnings.append(str(obstacle))
            continue
        if unreadable := sorted(found[part].tree.unreadable):
            others = f" and {len(unreadable) - 1} more" if unreadable[1:] else ""
            warnings.append(f"The snapshot lacks {unreadable[0]}{others}, which you have no permission to read.")
    snapshot, complaints = take(store, scope, "pi", found)
    return snapshot, [*warnings, *(f"The snapshot may lack a file. restic says: {line}" for line in complaints[:3])]


def _within_limits(part: str, scope: Scope) -> Found:
    roots = scope.roots(part)
    try:
        tree = scan(roots, scope.leave_out(part), is_needed=Tracked(scope).has_files_in, limit=FILE_LIMIT)
    except TooMany as error:
        tree, excess = error.tree, f"has over {FILE_LIMIT:,} files"
        weights = dict.fromkeys(tree.entries, 1)
    else:
        weights, excess = {path: each.size for path, each in tree.entries.items()}, f"is over {SIZE_LIMIT >> 30} GiB"
        if sum(weights.values()) <= SIZE_LIMIT:
            return Found(roots, tree)
    tops: Counter[str] = Counter()
    for path, weight in weights.items():
        root = next(root for root in roots if f"{path}/".startswith(f"{root}/"))
        tops["/".join(path.split("/")[: root.count("/") + 2])] += weight
    raise Obstacle(f"{NAMES[part]} {excess}, so it has no snapshot. Its largest part is {tops.most_common(1)[0][0]}.")


def take(store: Store, scope: Scope, reason: str, found: dict[str, Found]) -> tuple[Snapshot, list[str]]:
    """Returns restic's complaints too. A part that has not changed is not given to restic again."""
    earlier = store.snapshots(scope.folder)
    ids, changed, parents, new_bytes = {}, {}, [], 0
    for part, (roots, tree) in found.items():
        last = next((each for each in earlier if part in each.parts), None)
        old = store.listing(last, part) if last else Tree({}, [], [])
        differing = [each for path, each in tree.entries.items() if each != old.entries.get(path) or _is_fresh(each)]
        if last and not differing and tree == old:
            ids[part] = last.parts[part].restic
        elif roots:
            changed[part] = tree
            parents += [last.parts[part].restic] if last else []
            new_bytes += sum(each.size for each in differing)
    complaints: list[str] = []
    if changed:
        _require_room(store, new_bytes)
        # With the workspace, restic also gets pi's folder, so that either finds its files in the parent next time.
        given = found.values() if WORKSPACE in changed else [found[HOME]]
        excluded = [path for each in given for path in (*each.tree.left_out, *each.tree.unreadable)]
        roots = [root for each in given for root in each.roots if os.path.lexists(root)]
        made = f"empty-{os.urandom(4).hex()}"  # if the folder has been deleted, restic has nothing to store
        if roots:
            made, complaints = store.restic.back_up(roots, sorted(excluded, key=len), next(iter(parents), None))
        ids.update(dict.fromkeys(changed, made))
        changed = {part: _still_there(tree) if complaints else tree for part, tree in changed.items()}
    refs = {WORKSPACE: read_refs(scope.git_folder), HOME: {}}
    parts = {part: Part(restic_id, found[part].roots, refs[part]) for part, restic_id in ids.items()}
    snapshot = Snapshot(os.urandom(4).hex(), time.time(), reason, scope.folder, parts)
    store.add(snapshot, changed)
    return snapshot, [line for line in complaints if "no such file" not in line and "at least one" not in line]


def _is_fresh(entry: Entry) -> bool:
    return entry.is_file and not entry.stamp


def _still_there(tree: Tree) -> Tree:
    return tree._replace(entries={path: each for path, each in tree.entries.items() if os.path.lexists(path)})


def _require_room(store: Store, new_bytes: int) -> None:
    if (free := shutil.disk_usage(store.folder).free) < new_bytes + SPARE_ROOM:
        needed = f"It may need {(new_bytes + SPARE_ROOM) >> 20:,} MiB, and {free >> 20:,} MiB are free."
        raise Obstacle(f"The disk that holds the snapshots is too full. {needed}")
