"""Proof: verify."""

from pathlib import Path

from invoke.context import Context

from pibox.errors import PiboxError
from pibox.output.console import Result
from pibox.tasks.running import command, run
from pibox.workspace import find_workspace


def verified(junit: str | None, connect: bool = False) -> Result:
    from pibox.box.inspection import verify_box
    from pibox.output.proof import proof_result, write_junit

    try:
        proof = verify_box(find_workspace(), connect=connect)
        result = proof_result(proof)
        checks = proof.checks
    except PiboxError as error:  # an earlier run's green report must not stay in the file
        checks = [{"id": "box.answers", "subject": "box", "status": "unknown", "message": error.message}]
        result = Result(fields={"checks": checks, "packages": []}, error=error)
    if junit:
        write_junit(Path(junit), checks)
    return result


@command(junit="Also write the checks to this file, as JUnit XML.", connect="Also log in to the host over SSH.")
def verify(c: Context, junit: str | None = None, connect: bool = False, json: bool = False) -> None:
    """Ask the box's pi what it loaded, and check settings.json and the system."""
    run(lambda: verified(junit, connect), json)
