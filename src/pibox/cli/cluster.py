"""Runs a command on a cluster. Unless the config has changed, this module imports nothing slow."""

from pibox.cli.render.console import Result, ask, outcome
from pibox.cli.selector import Needs, Step
from pibox.core import advice
from pibox.core.errors import BadInput
from pibox.project.workspace import Cluster, Workspace
from pibox.targets import up_cache


def on_cluster(name: str, workspace: Workspace, step: Step, needs: Needs) -> Result:
    cluster = up_cache.cluster_named(workspace, name) or _approved(workspace, name, needs)
    with advice.selecting(advice.Selection(cluster=name)):
        result = outcome(lambda: step(workspace._replace(cluster=cluster)))
    facts = {"name": name, "context": cluster.context, "namespace": cluster.namespace}
    return result._replace(fields={"cluster": facts, **(result.fields or {})})


def _approved(workspace: Workspace, name: str, needs: Needs) -> Cluster:
    from pibox.project import trust

    project = trust.as_written(workspace) if needs.config else trust.last_approved(workspace)
    if not (table := project.config.clusters.get(name)):
        known = ", ".join(project.config.clusters)
        hint = f"The clusters are: {known}" if known else "Add it, with a context, a namespace and an image."
        raise BadInput("usage", f"pibox.toml has no [clusters.{name}].", hint)
    if needs.config:
        trust.require_approval(project, ask)
    return Cluster(**{**table.model_dump(), "name": name, "box": table.name})
