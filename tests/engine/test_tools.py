"""[tools] from the real conda-forge. test_real_projects.py uses Go, Python and PostgreSQL."""

import json
import re

from tests.support.project import findings

TOOLS = '[tools]\nnodejs = "20"\njust = "*"\n'


def test_tools_in_a_box(idle):
    done = idle.local(TOOLS).pibox("setup", "--json")
    passed = findings(json.loads(done.stdout), "pass")
    assert passed["tools.runs", "nodejs"].startswith("v20.") and passed["tools.runs", "just"].startswith("just ")
    assert sorted(re.findall(r"(?m)^Installing (?!the tool)(.*)", done.stderr)) == [], "no package is installed again"
    assert idle.sh("bash -lc 'node --version; pi --version'").split() == [passed["tools.runs", "nodejs"], "1.10.0"]
    assert idle.sh("find /opt/pibox/tools ! -type l \\( ! -user 0 -o -perm /022 \\) | head -1") == ""

    idle.put("~/.profile", "PATH=~/bin:$PATH")
    idle.sh("mkdir ~/bin && cp /bin/true ~/bin/just")
    idle.sh("rm /opt/pibox/tools/nodejs/lib/libnode.so.*", root=True)
    failed = findings(idle.json("verify", status=1), "fail")
    assert "node does not run" in failed["tools.runs", "nodejs"]
    assert "is /home/developer/bin/just" in failed["tools.runs", "just"]


def test_the_lock_has_no_address_and_a_download_must_match_it(project):
    project.configure('[tools]\njust = "*"').pibox("lock")
    text = project.lock.read_text()
    assert "://" not in json.dumps(json.loads(text)["tools"])
    project.lock.write_text(re.sub(r'(/just-[^"]+": ")\w+', rf"\g<1>{'0' * 64}", text))
    assert project.json("build", status=1)["error"]["code"] == "integrity"
    assert "Did you mean python" in project.configure('[tools]\npyton = "*"').pibox("lock", status=1).stderr
    assert "nearest versions are 3.1" in project.configure('[tools]\npython = "3.99"').pibox("lock", status=1).stderr
