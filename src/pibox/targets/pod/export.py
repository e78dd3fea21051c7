"""`export kubernetes`: the box's objects as YAML."""

import logging
import re
from contextlib import suppress

import yaml

from pibox.core.errors import Unreachable
from pibox.core.templates import render
from pibox.system.engine.docker_cli import Engine
from pibox.targets.pod import pushing
from pibox.targets.pod.kubectl import kubectl_advice
from pibox.targets.pod.manifests import box_objects
from pibox.targets.pod.objects import labels_of
from pibox.targets.pod.policy import policy_for
from pibox.targets.pod.spec import PodImage, PodSpec

log = logging.getLogger(__name__)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    """Kubernetes reads more words as numbers and booleans than PyYAML does, such as 1e3 and y."""
    is_plain = re.fullmatch(r"[A-Za-z/][\w./-]+", text, re.ASCII)
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, None if is_plain else "|" if "\n" in text else '"')


_Dumper.add_representer(str, _text)


def named_image(engine: Engine, reference: str) -> PodImage:
    with suppress(Unreachable):  # an export needs no engine
        reference = pushing.with_digest(engine, reference)
    if "@" not in reference:
        log.warning("The digest of %s is not known here, so each start of the pod pulls that tag again.", reference)
    return PodImage(reference)


def as_yaml(spec: PodSpec) -> str:
    cluster = spec.project.workspace.cluster
    kubectl = kubectl_advice(cluster) if cluster else "kubectl"
    heading = render(
        "exports/kubernetes.j2", name=spec.name, keys=spec.project.config.box.pass_env, kubectl=kubectl
    ).decode()
    return heading + yaml.dump_all(
        [*box_objects(spec), policy_for(spec.name, labels_of(spec.name))], Dumper=_Dumper, sort_keys=False, width=2**20
    )
