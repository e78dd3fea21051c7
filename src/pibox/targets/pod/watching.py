"""Follows pods with one kubectl, for however long that takes."""

import json
import os
import select
from collections.abc import Generator

from pibox.targets.pod.kubectl import Kubectl
from pibox.targets.pod.objects import Pod


def watch(kubectl: Kubectl, selector: str) -> Generator[list[Pod], None, None]:
    """Yields the pods that are not being deleted, after each change and at least once a second. It never ends."""
    command = ["get", "pods", selector, "--watch", "--output-watch-events", "--output=json"]
    while True:  # the cluster ends a watch after a while
        with kubectl.exec.stream(*command, timeout=None) as client:
            yield from _changes(client.stdout.fileno())


def _changes(descriptor: int) -> Generator[list[Pod], None, None]:
    pods: dict[str, Pod] = {}
    rest = b""
    while True:
        if select.select([descriptor], [], [], 1)[0]:
            if not (block := os.read(descriptor, 2**20)):
                return
            *lines, rest = (rest + block).split(b"\n")
            for event in (event for event in map(json.loads, lines) if event["object"]["kind"] == "Pod"):
                pod = pods[event["object"]["metadata"]["name"]] = Pod(event["object"])
                if event["type"] == "DELETED" or pod.is_ending:
                    del pods[pod.name]
        yield list(pods.values())
