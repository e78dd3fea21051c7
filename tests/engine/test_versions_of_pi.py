"""`build --pi`, as the author of a package uses it."""

import json
import re
from xml.etree import ElementTree

from devtools.programs import from_conda
from pibox.verify.probe import SUPPORTED_PI
from tests.support.packages import PI, simple, tool
from tests.support.project import ROOT, run, write_files

OLDEST, NEWEST = SUPPORTED_PI
# Its second tool comes only on the oldest pi, as when an author's test for a feature goes stale.
FILES = simple(
    "own",
    tool("own", "`${isNumber(7)}`") + f'if (VERSION === "{OLDEST}") {tool("second")}',
    f'import isNumber from "is-number"; import {{ VERSION }} from "{PI}";',
    folder="",
    dependencies={"is-number": "7.0.0"},
    peerDependencies={PI: "*"},
)


def test_a_package_is_proven_in_its_own_folder_on_each_version(project):
    project.lock.unlink()
    write_files(project.root, FILES)
    report, flags = project.home / "report.xml", ["--pi=oldest", f"--pi={NEWEST}"]
    done = project.pibox("build", *flags, "--junit", report, status=1)
    assert re.search(rf"{OLDEST}\W+pass\W+pass\W+2\n\W*{NEWEST}\W+fail\W+pass\W+1", done.stdout), done.stdout
    assert f"FAIL on pi {NEWEST}, own (pi.no_tool_lost): It lacks second" in done.stdout
    assert "Installing own" not in done.stderr.partition(f"packages on pi {NEWEST}")[2]
    assert len(ElementTree.parse(report).findall(".//failure")) == 1
    assert sorted(file.name for file in project.root.iterdir()) == ["index.ts", "package.json"]

    refused = project.pibox("build", "--pi=oldest", "--pi=999.0.0", status=1).stderr
    assert "Check --pi 999.0.0" in refused and "Proving" not in refused

    checks = '[[checks]]\nname = "answers"\ntool = "own"\ncontains = "true"\n'
    checks += f'[[checks]]\nname = "old"\nrun = "pi --version | grep -F {OLDEST}"\n'
    write_files(project.root, {"pibox.toml": checks})
    project.pibox("trust")
    versions = json.loads(project.pibox("build", *flags, "--json", status=1).stdout)["versions"]
    own = [[check["status"] for check in each["checks"] if check["id"] == "config.custom"] for each in versions]
    assert [sorted(each) for each in own] == [["pass", "pass"], ["fail", "pass"]]
    assert [(each["pi"], each["ok"]) for each in versions] == [(OLDEST, True), (NEWEST, False)]
    assert not project.lock.exists()


def test_a_folder_that_is_no_package_is_refused(project):
    assert "is no pi package" in project.pibox("build", "--pi=latest", status=2).stderr
    assert "takes latest, oldest or a version" in project.pibox("build", "--pi=newest", status=2).stderr


def test_the_workflow_in_the_guide_passes_actionlint():
    (workflow,) = re.findall(r"(?s)```yaml\n(.*?)```", (ROOT / "docs/reference/authors.md").read_text())
    assert run(from_conda("actionlint"), "-", input=workflow).stdout == ""
