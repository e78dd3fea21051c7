"""The objects of one `pibox run --cluster`: a Job with a pod for each run, and the depot that outlasts those pods."""

import base64
import os
from collections.abc import Mapping

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from pibox.core.paths import BOX_HOME
from pibox.targets.container import on_create
from pibox.targets.pod.kubectl import Object
from pibox.targets.pod.manifests import pod_metadata, stateful_objects
from pibox.targets.pod.objects import COMPONENT, DELIVER, DEPOT, TAKE, labels_of
from pibox.targets.pod.spec import FILES, PodSpec, from_secret, mount, words
from pibox_entry.places import RUN_FOLDER
from pibox_entry.protocol import PROGRAM
from pibox_entry.runs import depot
from pibox_entry.runs.folder import IN_A_HELPER
from pibox_entry.runs.in_pod import ALIVE, BEGUN

RETRIES = 2  # after a pod was lost
# A node that is short of memory or disk first evicts the pods that use more than they have asked for, with no notice.
MEMORY, DISK = "1Gi", "8Gi"
DELIVERY_TIME = 120  # that a deleted pod has to save its work
# Beside the run's own time limit: for pulling, for on_create, and for a depot that is away for a while.
SPARE_TIME = 2 * 3600
# The lock tells `deliver` when the box has ended, because the kernel frees it even after a kill.
HOLDING_LOCK = f'exec 9>{RUN_FOLDER}/{ALIVE}; flock 9; : >{RUN_FOLDER}/{BEGUN}; exec /opt/pibox/bin/entrypoint "$@"'


def labels(name: str, component: str) -> dict[str, str]:
    return labels_of(name) | {COMPONENT: component}


def _secret(name: str, of: str, values: Mapping[str, bytes]) -> Object:
    data = {key: base64.b64encode(value).decode() for key, value in values.items()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "labels": labels(of, "run")}, "data": data}


def _with_secret(name: str) -> Object:
    return {"name": "secret", "secret": {"secretName": name, "defaultMode": 0o440}}


def depot_objects(spec: PodSpec, name: str, keys: Mapping[str, str]) -> list[Object]:
    """The ssh key is in a Secret of its own, which the agent's container does not get."""
    key = Ed25519PrivateKey.generate()
    public = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH) + b"\n"
    private = key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
    server = spec.container(
        DEPOT,
        command=[PROGRAM, "job.serve"],
        volumeMounts=[mount("results", depot.FOLDER), mount("secret", depot.SECRET)],
    )
    pod = spec.pod([], [server], _with_secret(name), terminationGracePeriodSeconds=5)
    return [
        _secret(name, name, {"key": private, "key.pub": public, "known_hosts": b"depot " + public, "addresses": b""}),
        _secret(f"{name}-keys", name, {variable: os.fsencode(value) for variable, value in keys.items()}),
        *stateful_objects(spec, name, labels(name, DEPOT), pod, ["results"]),
    ]


def job(spec: PodSpec, name: str, keys: Mapping[str, str], *, count: int, at_once: int, timeout: float) -> Object:
    outside = {
        "env": [{"name": "PIBOX_POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
        "volumeMounts": [
            mount("home", BOX_HOME),
            mount("workspace", f"{IN_A_HELPER}/clone", FILES),
            mount("state", f"{IN_A_HELPER}/state"),
            mount("secret", depot.SECRET),
        ],
    }
    box = spec.box(
        mount("state", RUN_FOLDER),
        keys=[from_secret(f"{name}-keys", variable) for variable in keys],
        command=words("/bin/sh", "-c", HOLDING_LOCK, "sh", PROGRAM, "job.work", on_create.script(spec.project, keys)),
    )
    memory = box["resources"]["limits"].get("memory", MEMORY)
    box["resources"]["requests"] |= {"memory": memory, "ephemeral-storage": DISK}
    pod = spec.pod(
        [
            spec.claims_step(spec.volumes),
            spec.container(TAKE, command=[PROGRAM, "job.take"], **outside),
            *spec.services(),
        ],
        [box, spec.container(DELIVER, command=[PROGRAM, "job.deliver"], **outside)],
        *({"name": volume, "emptyDir": {}} for volume in (*spec.volumes, "state")),
        _with_secret(name),
        restartPolicy="Never",
        terminationGracePeriodSeconds=DELIVERY_TIME,
        activeDeadlineSeconds=int(timeout) + SPARE_TIME,
    )
    not_needed = {"containerName": TAKE, "operator": "In", "values": [depot.NOT_NEEDED]}
    goes_on = {"containerName": DELIVER, "operator": "In", "values": [depot.GOES_ON]}
    rules = [{"action": "FailIndex", "onExitCodes": not_needed}, {"action": "Ignore", "onExitCodes": goes_on}]
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels(name, "run")},
        "spec": {
            "completionMode": "Indexed",
            "completions": count,
            "parallelism": at_once,
            "backoffLimitPerIndex": RETRIES,
            "podReplacementPolicy": "Failed",  # so that a deleted pod can first deliver its work
            "podFailurePolicy": {"rules": rules},
            "template": {"metadata": pod_metadata(labels(name, "run"), {}), "spec": pod},
        },
    }
