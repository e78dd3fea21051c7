"""Drives real pi with the mock model."""

import json
import shutil

from tests.support.project import FIXTURES


def turn(project, *calls, options=()):
    """What the model was offered, and what each of its calls gave."""
    shutil.copy(FIXTURES / "mock-model.mjs", project.root)
    script = json.dumps([{"name": name, "input": given} for name, given in calls])
    variables = ["PI_OFFLINE=1", "PI_TELEMETRY=0", f"MOCK_CALLS={script}"]
    pi = ["pi", "-e", "./mock-model.mjs", "--provider", "mock", "--model", "mock", *options, "-p", "Go"]
    return json.loads(project.pibox("exec", "--", "env", *variables, *pi).stdout)
