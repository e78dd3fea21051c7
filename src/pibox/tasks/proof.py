"""Proof: verify."""

from pathlib import Path

from invoke.context import Context

from pibox.output.console import Result, ask, outcome
from pibox.tasks.running import ANYWHERE, command, debugging, run
from pibox.where import Where
from pibox.work import Work
from pibox.workspace import Workspace


def verified(workspace: Workspace, connect: bool = False) -> Result:
    from pibox.box.inspection import verify_box
    from pibox.output.proof import proved

    return proved(lambda: verify_box(workspace, connect=connect))


def verified_natively(workspace: Workspace, connect: bool = False) -> Result:
    from pibox.native.state import verify_install
    from pibox.output.proof import proved

    return proved(lambda: verify_install(workspace, ask, connect=connect))


@command(
    at=ANYWHERE,
    junit="Also write the checks to this file, as JUnit XML.",
    connect="Also log in to the host over SSH.",
)
def verify(c: Context, junit: str | None = None, connect: bool = False, json: bool = False, *, where: Where) -> None:
    """Ask the box's pi what it loaded, and check settings.json and the system."""

    def work() -> Result:
        from pibox.output.proof import with_checks, write_junit

        steps = Work(lambda at: verified(at, connect), lambda at: verified_natively(at, connect))
        result = outcome(lambda: where.do(steps), debug=debugging())
        result = result if "hosts" in (result.fields or {}) else with_checks(result)
        if junit:  # also after a failure: an earlier run's green report must not stay in the file
            write_junit(Path(junit), result.fields or {})
        return result

    run(work, json)
