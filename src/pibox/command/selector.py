"""The flags that choose where a command works: in a local box, in a native install, on hosts, or on a cluster."""

from collections.abc import Callable
from typing import NamedTuple

from pibox.core import advice
from pibox.core.errors import BadInput
from pibox.project.workspace import Cluster, Workspace, find_workspace, workspace_or_placeholder
from pibox.system.console import Result, ask, outcome
from pibox.targets import up_cache

Step = Callable[[Workspace], Result]


class Needs(NamedTuple):
    """What a command needs of the place where it works."""

    container: bool = False  # so it leaves out native hosts
    project: bool = True  # without one it also runs where no workspace may be, such as in the home directory
    folder: bool = False  # the workspace's folder is created on a host that has none
    runs_pi: bool = True  # running pi natively needs an approval of its own
    config: bool = True  # without one, it reaches a host by what was last approved
    host_summary: bool = False  # the output starts with a line about the host


ANY_TARGET = Needs()
CONTAINER = Needs(container=True)


class TargetSelector(NamedTuple):
    native: bool = False
    hosts: tuple[str, ...] = ()
    jobs: int = 4
    sudo: bool = False
    box: str | None = None
    cluster: str | None = None

    @property
    def is_several(self) -> bool:
        return len(set(self.hosts)) > 1 or "all" in self.hosts

    def run(self, step: Step, needs: Needs = ANY_TARGET) -> Result:
        """Calls `step` once for each selected target."""
        if self.native and self.hosts:
            hint = "For a native install on a host, set native = true in its [hosts.NAME] table."
            raise BadInput("usage", "--native means this machine, so it cannot be used with --host.", hint)
        if self.sudo and not self.hosts:
            raise BadInput("usage", "--sudo is for a host.", "Add --host NAME.")
        if self.jobs < 1:
            raise BadInput("usage", "--jobs must be 1 or more.")
        if self.cluster is not None:
            for flag, is_given in {"native": self.native, "host": self.hosts, "box": self.box is not None}.items():
                if is_given:
                    raise BadInput("usage", f"--cluster and --{flag} cannot be used together.", "Give one of them.")
            if not self.cluster:
                raise BadInput("usage", "--cluster needs a name.")
            return on_cluster(self.cluster, find_workspace(), step, needs)
        workspace = find_workspace() if self.hosts or needs.project else workspace_or_placeholder()

        def with_advice(workspace: Workspace) -> Result:
            with advice.selecting(advice.selected()._replace(native=self.native, box=self.box)):
                named = workspace if self.box is None else workspace.for_box(self.box)
                return step(named)

        if self.hosts:
            from pibox.command.hosts import on_hosts

            return on_hosts(self, workspace, with_advice, needs)
        return with_advice(workspace._replace(native=self.native))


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
