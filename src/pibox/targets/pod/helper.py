"""Reaches the files on a box's claims: through the box if it is running, or else through a pod that only waits."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, NamedTuple

from pibox.core import resources
from pibox.core.errors import PiboxError, StepFailed
from pibox.core.paths import BOX_HOME
from pibox.core.process import Input
from pibox.targets.container.on_create import MARKS
from pibox.targets.pod.kubectl import TRANSFER_TIME, Kubectl
from pibox.targets.pod.lookup import Found
from pibox.targets.pod.manifests import claim_name, claimed_volumes
from pibox.targets.pod.objects import BOX, COMPONENT, WORKSPACE, is_ours, labels_of
from pibox.targets.pod.spec import PodSpec, mount, words
from pibox.targets.pod.waiting import wait_for
from pibox_entry.transfer.swap import STAGED

log = logging.getLogger(__name__)
SERVICES = "/services"  # where a helper has the data of services
PYTHON = ("/usr/bin/python3", "-IS", "-X", "utf8", "-c")
# A restore stages every part first. The file .switching says that it has done so, and is kept until all are in place.
SWITCHING = f"{MARKS}/.switching"
SETTLE_RESTORE = f"""
[ -e {SWITCHING} ] && step=switch || step=clear
for folder in {BOX_HOME} {WORKSPACE} {SERVICES}/*; do
    [ $step = switch ] || [ ! -e "$folder/{STAGED}" ] || echo dropped
    [ ! -w "$folder" ] || /usr/bin/python3 -IS -c "$0" "$folder" $step
done
[ $step = clear ] || {{ rm -f {MARKS}/* {SWITCHING}; echo switched; }}
"""


class Shell(NamedTuple):
    """Runs commands in a container of a pod."""

    kubectl: Kubectl
    pod: str
    container: str = BOX

    def prefix(self, *options: str) -> list[str]:
        return self.kubectl.exec_prefix(self.pod, self.container, *options)

    def run(self, *command: str, stdin: Input = b"", stdout: IO[bytes] | None = None, timeout: float = 120) -> str:
        argv = [*self.prefix(*(["--stdin"] if stdin else [])), *command]
        return self.kubectl.call(argv, stdin=stdin, stdout=stdout, timeout=timeout).text

    def lines(self, script: str) -> list[str]:
        """Returns a script's whole output. kubectl can exit with 0 after it has lost the end."""
        *lines, last = self.run("sh", "-ec", f"{script}; echo end").splitlines() or [""]
        if last != "end":
            raise StepFailed("cluster", f"The answer of the pod {self.pod} was cut off.", "Run this again.")
        return lines

    def is_empty(self, folder: str) -> bool:
        self.run("mkdir", "-p", folder)
        return self.run(*PYTHON, _swap_source(), folder, "is-empty") == "yes"

    def settle_restore(self) -> str:
        """Finishes a restore that has staged everything, and drops any other. Returns "switched" or "dropped"."""
        return self.run("sh", "-ec", SETTLE_RESTORE, _swap_source(), timeout=TRANSFER_TIME).partition("\n")[0]


def _swap_source() -> str:
    return (resources.ENTRY / "transfer/swap.py").read_text("utf-8")


def remove_helper(found: Found) -> None:
    """A killed command may have left one."""
    name = f"{found.name}-files"
    if any(is_ours(each, name) for each in found.kubectl.get(f"pod/{name}")):
        found.kubectl.delete(f"pod/{name}")


@contextmanager
def helper(found: Found, spec: PodSpec, *, creating: Sequence[str] = ()) -> Iterator[Shell]:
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
        shell = Shell(kubectl, wait_for(kubectl, name).name)
        if (outcome := shell.settle_restore()) == "switched":
            log.info("Finished a restore that had been interrupted")
        elif outcome:
            log.warning("An earlier `restore` was interrupted before it had changed anything. Run it again.")
        yield shell
    except BaseException:
        with suppress(PiboxError):
            remove_helper(found)
            _remove_unbound(found)
        raise
    kubectl.delete(f"pod/{name}")


def _remove_unbound(before: Found) -> None:
    """A new claim that never got a volume holds nothing. It would keep its storage class after that was corrected."""
    new = (claim for volume, claim in before.again().claims.items() if volume not in before.claims)
    empty = [each for each in new if is_ours(each, before.name) and not each["spec"].get("volumeName")]
    if empty:
        before.kubectl.delete(*(f"persistentvolumeclaim/{each['metadata']['name']}" for each in empty))
