"""`export`: writes a box as a file for another tool. A key that the tool does not support is an error."""

import json
import re
from collections.abc import Sequence

import yaml

from pibox.command.building import build
from pibox.core.errors import BadInput
from pibox.features.share import on_cluster, on_engine
from pibox.project import trust
from pibox.project.approved import ApprovedProject
from pibox.project.workspace import Workspace

# These keys work only while the pibox command manages the box.
NEVER = ("seal", "ssh", "box.hide", "box.host_ports", "box.env_file", "box.docker")
FORMATS = {
    "compose": NEVER,
    "devcontainer": (*NEVER, "services"),
    "kubernetes": ("box.env_file",),  # and what no pod can honour
}


def export(workspace: Workspace, ask: trust.Ask, kind: str, image: str | None, name: str | None = None) -> str:
    if kind not in (*FORMATS, "sbom"):
        raise BadInput("usage", f"There is no format {kind}.", f"Choose from: {', '.join(FORMATS)}, sbom")
    if kind == "sbom" and image:
        raise BadInput("usage", "A bill of materials is made from the lock, so it takes no --image.")
    if kind != "kubernetes" and (workspace.cluster or name is not None):
        raise BadInput("usage", "--cluster and --name are only for `export kubernetes`.")
    project = trust.approved_project(workspace, ask)
    if kind == "sbom":
        from pibox.features.share.sbom import sbom  # slow to import

        return sbom(project)
    if not workspace.cluster:
        _require_supported(project, kind)
    if kind == "kubernetes":
        return _as_yaml(*on_cluster.kubernetes(project, ask, image, name))
    image = image or project.config.image.from_ or build(workspace, ask, locked=False).tag
    if kind == "compose":
        return _as_yaml(on_engine.COMPOSE_HEADING, [on_engine.compose(project, image)])
    return json.dumps(on_engine.devcontainer(project, image), indent=2, ensure_ascii=False)


def _require_supported(project: ApprovedProject, kind: str) -> None:
    config = project.config
    given = config.model_dump(exclude_defaults=True)
    for path in (key.split(".") for key in FORMATS[kind]):
        if given.get(path[0], {}).get(path[1]) if path[1:] else path[0] in given:
            refusal = project.refusal(path, f"is not supported in a {kind} file, so nothing was exported")
            other = "" if ".".join(path) in FORMATS["compose"] else " Or run `pibox export compose`, which supports it."
            refusal.hint = f"Remove that key to export the rest.{other}"
            raise refusal
    if kind == "devcontainer":
        for key, value in given.get("box", {}).items():
            if "${" in str(value):
                raise project.refusal(["box", key], "has a ${, which a devcontainer.json cannot hold as text")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    """Kubernetes and Compose read more words as numbers and booleans than PyYAML does, such as 1e3 and y."""
    is_plain = re.fullmatch(r"[A-Za-z/][\w./-]+", text, re.ASCII)
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, None if is_plain else "|" if "\n" in text else '"')


_Dumper.add_representer(str, _text)


def _as_yaml(heading: str, documents: Sequence[object]) -> str:
    return heading + yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=2**20).removesuffix("\n")
