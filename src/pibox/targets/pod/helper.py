"""Reaches the files on a box's claims: through the box if it is running, or else through a pod that only waits."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from pibox.core.errors import PiboxError, StepFailed
from pibox.system.exec import Exec
from pibox.targets.box import backup
from pibox.targets.box.backup import SERVICES, Parts
from pibox.targets.box.on_create import MARKS
from pibox.targets.pod.kubectl import BOX, COMPONENT, TRANSFER_TIME, is_ours, labels_of
from pibox.targets.pod.lookup import BoxResources
from pibox.targets.pod.spec import PodSpec, claim_name, claimed_volumes, mount, words
from pibox.targets.pod.waiting import wait_for

log = logging.getLogger(__name__)
# A restore stages every part first. This file says that it has done so, and is kept until all are in place.
SWITCHING = f"{MARKS}/.switching"


def lines(place: Exec, script: str) -> list[str]:
    """Returns a script's whole output. kubectl can exit with 0 after it has lost the end."""
    *found, last = place.run("sh", "-ec", f"{script}; echo end").text.splitlines() or [""]
    if last != "end":
        raise StepFailed("cluster", "The answer of a pod was cut off.", "Run this again.")
    return found


def parts_in(pod: Exec) -> Parts:
    listed = lines(pod, f"[ ! -d {SERVICES} ] || ls {SERVICES}")
    return Parts([name for name in listed if re.fullmatch(r"[a-z][a-z0-9-]{0,29}", name)], has_workspace=True)


def finish_restore(pod: Exec, folders: Sequence[str]) -> None:
    backup.finish_or_roll_back(pod, folders, is_committed=True)
    pod.run("sh", "-c", f"rm -f {MARKS}/* {SWITCHING}")


def _recover(pod: Exec) -> None:
    folders = parts_in(pod).folders
    if lines(pod, f"[ ! -e {SWITCHING} ] || echo yes"):
        finish_restore(pod, folders)
        log.info("Finished a restore that had been interrupted")
    elif staged := backup.untouched(pod, folders):
        backup.finish_or_roll_back(pod, staged, is_committed=False)
        log.warning("An earlier `restore` was interrupted before it had changed anything. Run it again.")


def remove_helper(found: BoxResources) -> None:
    """A killed command may have left one."""
    name = f"{found.name}-files"
    if any(is_ours(each, name) for each in found.kubectl.get(f"pod/{name}")):
        found.kubectl.delete(f"pod/{name}")


@contextmanager
def helper(found: BoxResources, spec: PodSpec, *, creating: Sequence[str] = ()) -> Iterator[Exec]:
    """The box must not be running. The volumes in `creating` get a claim, and any other that has none is empty."""
    kubectl, name, claimed = found.kubectl, f"{found.name}-files", [*dict.fromkeys([*found.claims, *creating])]
    volumes = claimed_volumes(claimed, found.name)
    volumes += [{"name": each, "emptyDir": {}} for each in ("home", "workspace") if each not in claimed]
    # It is like the box, so that a new claim is made on a node where the box fits.
    waits = spec.box(*([mount("data", SERVICES)] if "data" in claimed else []), command=words("sleep", TRANSFER_TIME))
    first = [spec.claims_step([str(each["name"]) for each in volumes])]
    pod = spec.pod(first, [waits], *volumes, restartPolicy="Never", terminationGracePeriodSeconds=1)
    claims = [
        {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": claim_name(volume, found.name), "labels": labels_of(found.name)},
            "spec": spec.claim,
        }
        for volume in claimed
        if volume not in found.claims
    ]
    metadata = {"name": name, "labels": labels_of(name) | {COMPONENT: "helper"}}
    remove_helper(found)
    try:
        kubectl.create([*claims, {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod}])
        _recover(place := kubectl.exec_in(wait_for(kubectl, name).name, BOX))
        yield place
    except BaseException:
        with suppress(PiboxError):
            remove_helper(found)
            _remove_unbound(found)
        raise
    kubectl.delete(f"pod/{name}")


def _remove_unbound(before: BoxResources) -> None:
    """A new claim that never got a volume holds nothing. It would keep its storage class after that was corrected."""
    new = (claim for volume, claim in before.again().claims.items() if volume not in before.claims)
    empty = [each for each in new if is_ours(each, before.name) and not each["spec"].get("volumeName")]
    if empty:
        before.kubectl.delete(*(f"persistentvolumeclaim/{each['metadata']['name']}" for each in empty))
