"""Runs a command on a cluster. Unless the config has changed, this module imports nothing slow."""

import json
from contextlib import suppress

from pibox.cli.render.console import Result, ask, outcome
from pibox.cli.selector import Needs, Step
from pibox.core import advice, inputs
from pibox.core.errors import BadInput
from pibox.core.files import write_atomically
from pibox.project.workspace import Cluster, Workspace


def on_cluster(name: str, workspace: Workspace, step: Step, needs: Needs) -> Result:
    cluster = _cached(workspace, name) or _approved(workspace, name, needs)
    with advice.selecting(advice.Selection(cluster=name)):
        result = outcome(lambda: step(workspace._replace(cluster=cluster)))
    facts = {"name": name, "context": cluster.context, "namespace": cluster.namespace}
    return result._replace(fields={"cluster": facts, **(result.fields or {})})


def _cached(workspace: Workspace, name: str) -> Cluster | None:
    with suppress(OSError, ValueError, KeyError, TypeError, ImportError, AttributeError):
        saved = json.loads((workspace.state / "cluster.json").read_bytes())
        if saved["key"] == ascii([workspace, name]) and inputs.unchanged(saved["inputs"]):
            return Cluster(**saved["cluster"])
    return None


def _approved(workspace: Workspace, name: str, needs: Needs) -> Cluster:
    from pibox.project import trust

    with inputs.recording():
        project = trust.as_written(workspace) if needs.config else trust.last_approved(workspace)
        if not (table := project.config.clusters.get(name)):
            known = ", ".join(project.config.clusters)
            hint = f"The clusters are: {known}" if known else "Add it, with a context, a namespace and an image."
            raise BadInput("usage", f"pibox.toml has no [clusters.{name}].", hint)
        cluster = Cluster(**{**table.model_dump(), "name": name, "box": table.name})
        if needs.config:
            trust.require_approval(project, ask)
            if (recorded := inputs.recorded()) is not None:
                saved = {"key": ascii([workspace, name]), "inputs": recorded, "cluster": cluster._asdict()}
                write_atomically(workspace.state / "cluster.json", json.dumps(saved).encode())
    return cluster
