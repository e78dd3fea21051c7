"""Drives real pi with the mock model."""

import json

from tests.support.project import ROOT


def turn(project, *calls, options=(), prompt="Go"):
    """What the model was offered, and what each of its calls gave."""
    script = json.dumps([{"name": name, "input": given} for name, given in calls])
    variables = ["PI_OFFLINE=1", "PI_TELEMETRY=0", f"MOCK_CALLS={script}"]
    pi = ["pi", "--provider", "mock", "--model", "mock", *options, "-p", prompt]
    with_model = [
        "sh",
        "-ec",
        'model=$(mktemp -d)/model.mjs; cat >"$model"; "$@" -e "$model"; rm -r "${model%/*}"',
        "sh",
    ]
    model = (ROOT / "devtools/scripted-model.mjs").read_text()
    return json.loads(project.pibox("exec", "--", *with_model, "env", *variables, *pi, input=model).stdout or "null")
