"""Runs a command on a cluster. Unless the config has changed, this module imports nothing slow."""

from contextlib import suppress

from pibox.cli.render.console import Result, ask, outcome
from pibox.cli.selector import Needs, Step
from pibox.core import advice, inputs, result_cache
from pibox.core.errors import BadInput
from pibox.project.workspace import Cluster, Workspace

CACHE = "cluster.json"


def on_cluster(name: str, workspace: Workspace, step: Step, needs: Needs) -> Result:
    cluster = _cached(workspace, name) or _approved(workspace, name, needs)
    with advice.selecting(advice.Selection(cluster=name)):
        result = outcome(lambda: step(workspace._replace(cluster=cluster)))
    facts = {"name": name, "context": cluster.context, "namespace": cluster.namespace}
    return result._replace(fields={"cluster": facts, **(result.fields or {})})


def _cached(workspace: Workspace, name: str) -> Cluster | None:
    with suppress(*result_cache.MISSES):
        if result_cache.holds(saved := result_cache.read(workspace.state / CACHE), (workspace, name)):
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
            result_cache.save(workspace.state / CACHE, (workspace, name), cluster=cluster._asdict())
    return cluster
