"""`verify`. Until pi has been started, this module imports nothing slow."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext, suppress
from typing import TYPE_CHECKING

from pibox.core.errors import BadInput, NotRunning
from pibox.project.workspace import Workspace
from pibox.targets.kinds import cached_instance, machine_target_of, target_of
from pibox.verify.probe import Probe, TurnPlan, probing

if TYPE_CHECKING:
    from pibox.project.approved import ApprovedProject
    from pibox.project.trust import Ask
    from pibox.targets.protocol import Target
    from pibox.verify.runner import HostFacts, VerifyReport


def early_probe(workspace: Workspace) -> AbstractContextManager[Probe | None]:
    """If the last `up` still holds, starts pi at once, so that pi loads its packages while pibox loads the config."""
    cached = cached_instance(workspace)
    return probing(cached.subject()) if cached else nullcontext()


def project_for_pi(target: Target, ask: Ask, *, runs_pi: bool = True) -> ApprovedProject:
    """Loads the config for a command that starts pi only to look at it."""
    from pibox.project import trust

    project = trust.as_approved(workspace := target.workspace)
    if workspace.config_is_lost:
        trust.require_config(project)
    if not (workspace.native and runs_pi):
        return project
    project.require_native()  # pi and the [[checks]] run with no container around them
    target.running()
    return trust.approved_project(workspace, ask)


def verify(workspace: Workspace, ask: Ask, *, connect: bool, probe: Probe | None, turn: bool = False) -> VerifyReport:
    from dataclasses import replace

    from pibox.command.mutex import unfinished
    from pibox.project import mcp_tools

    project = project_for_pi(target := target_of(workspace), ask)
    known = replace(host_facts(project, connect=connect), unfinished=unfinished(target, project))
    try:
        verify_report = target.verify(project, known, connect=connect, probe=probe)
    except NotRunning as error:
        if known.unfinished:
            error.message = f"An interrupted pibox command was changing {known.unfinished[0]}, and no box is running."
        raise
    mcp_tools.remember(workspace, verify_report.mcp_servers)
    if not turn:
        return verify_report
    from pibox.features.verify.own_setup import turn_on_own_setup
    from pibox.verify.runner import tool_checks

    plan = TurnPlan(tool_checks(project), must_pass=True)
    return verify_report.with_turn(turn_on_own_setup(machine_target_of(workspace), project, plan))


def host_facts(project: ApprovedProject, *, connect: bool = False) -> HostFacts:
    from pibox.project import mcp_tools
    from pibox.project.lock.pair import LockPair
    from pibox.targets.box.seal import keys_of
    from pibox.verify.runner import HostFacts

    provided = {name: each.model_dump() for name, each in LockPair(project).provided.items()}
    mcp, keys = {"connect": connect, "remembered": mcp_tools.remembered(project.workspace)}, dict[str, str]()
    with suppress(BadInput):  # a server that needs one of them then says so
        keys = {name: value for values in keys_of(project).for_box() for name, value in values.items()}
    return HostFacts(unapproved=project.unapproved, provided=provided, mcp=mcp, keys_for_mcp=keys)
