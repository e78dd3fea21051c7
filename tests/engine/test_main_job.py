"""The starter through plain Invoke, on real pi and real npm packages."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.support.project import ROOT, SETTINGS, run


def starter(project):
    for name in ("pibox.toml", "pibox.lock"):
        shutil.copy(ROOT / "examples/starter" / name, project.root)
    return project


@pytest.mark.journey
def test_invoke_builds_starts_and_verifies_the_starter(project):
    environment = starter(project).env | {"PIBOX_CONFIG": str(project.root / "pibox.toml")}
    invoke = Path(sys.executable).with_name("invoke")
    done = run(invoke, "build", "--locked", "up", "verify", "--verbose", cwd=ROOT, env=environment)
    project.said += done.stderr
    row = next(line for line in done.stdout.splitlines() if line.startswith("pi-processes"))
    assert row.split()[:4] == ["pi-processes", "0.12.0", "yes", "process"]
    assert "/ps" in row and row.endswith("pi-processes")
    assert "warning" not in done.stderr
    brief = project.pibox("verify").stdout
    assert "subagent, contact_supervisor and 4 more" in brief and "/ps" not in brief

    quoted = run(invoke, "exec", "--", "printf", "%s|", "a b", "$c", cwd=ROOT, env=environment)
    assert quoted.stdout == "a b|$c|"

    settings = project.settings()
    settings["packages"].remove("/opt/pi-subagents")
    project.put(SETTINGS, settings)
    assert "pi-subagents" in run(invoke, "verify", cwd=ROOT, env=environment, status=1).stderr
