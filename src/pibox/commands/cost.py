"""`cost`: what each package adds to pi's start and to its requests, beside how often its tools are called."""

import logging
from typing import Any

from pibox.commands.own_setup import turn_on_own_setup
from pibox.commands.usage import gathering
from pibox.commands.usage.tally import Tally
from pibox.commands.verify import project_for_pi
from pibox.core.advice import advise
from pibox.core.errors import StepFailed, Unreachable
from pibox.project import trust
from pibox.project.approved import ApprovedProject
from pibox.project.workspace import Workspace
from pibox.targets.kinds import machine_target_of
from pibox.targets.protocol import MachineTarget
from pibox.verify.probe import TurnPlan

log = logging.getLogger(__name__)
DAYS = 30
STARTS = 3  # a busy machine only ever adds time, so the shortest of these counts


def measure(workspace: Workspace, ask: trust.Ask) -> dict[str, Any]:
    """Returns the costs that checks/costs.py describes, with the most expensive package first."""
    project = project_for_pi(target := machine_target_of(workspace), ask)
    log.info("Measuring on a throwaway copy of your set-up")
    verify_report = turn_on_own_setup(target, project, TurnPlan(starts=STARTS))
    if not (costs := verify_report.costs):
        lines = [f"{fault['subject']}: {fault['message']}" for fault in verify_report.turn_faults]
        message = "\n  ".join(
            [
                "pi did not get through two prompts, so there is nothing to measure.",
                *(lines or verify_report.failures()),
            ]
        )
        raise StepFailed("turn", message, f"Fix that, and check it with: {advise('verify', '--turn')}")
    verify_report.warn_of_turn()
    used = _usage(target, project)
    calls = used.by_name("call")
    packages = [each | {"calls": sum(calls.get(tool, 0) for tool in each["tools"])} for each in costs["packages"]]
    packages.sort(key=lambda each: (-each["breaks_cache"], -each["prompt_tokens"], -each["start_ms"]))
    return costs | {"packages": packages, "transcripts": used.count("transcript")}


def _usage(target: MachineTarget, project: ApprovedProject) -> Tally:
    tally = Tally()
    try:
        gathering.read_transcripts(tally, gathering.moment(f"{DAYS}d"), target, project)
    except Unreachable as error:
        if error.code != "no-volume":
            raise
    if unreadable := list(tally.by_name("unreadable")):
        log.warning("%s cannot be read, so the numbers of calls may be too low.", unreadable[0])
    return tally
