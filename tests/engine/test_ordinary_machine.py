"""What people expect of any machine works in a box, and boxes with different programs can share a home."""

import json

from tests.support.packages import declare, simple, tool
from tests.support.project import AGENT, docker, findings, write_files
from tests.support.terminal import Terminal

INSTALL = """
mkdir -p /tmp/cli ~/.local/bin && cd /tmp/cli
echo '{"name": "cli", "version": "1.0.0", "bin": {"from-npm": "x.js", "pi": "x.js"}}' >package.json
printf '#!/usr/bin/env node\\nconsole.log("from npm")' >x.js
npm install --global --offline --no-audit "$(npm pack --silent)"
python3 -m venv ~/venv
pip install --no-index --quiet --ignore-installed /usr/share/python-wheels/pip-*.whl
mkdir ~/empty && (cd ~/empty && npm install --offline --no-audit /tmp/cli/*.tgz && test -x node_modules/.bin/from-npm)
printf 'all:\\n\\t@cp /bin/true ~/.local/bin/mine' | make -f -
"""
USE = "from-npm; mine; ~/venv/bin/pip --version >/dev/null; test -x ~/.local/bin/pip; pi --version"
MULTIPLY = """
import threading
stop = threading.Event()
try:
    for count in range(1000):
        threading.Thread(target=stop.wait).start()
except RuntimeError:
    print(count)
stop.set()
"""


def test_what_a_user_installs_outlives_the_container_and_hides_no_pi(idle):
    idle.run_as(1000, INSTALL)
    assert idle.run_as(1000, f"{USE}; bash -lec '{USE}'").stdout.split("\n") == ["from npm", "1.10.0"] * 2 + [""]


def test_shared_memory_the_time_zone_the_process_limit_and_a_page_to_open(idle):
    idle.local("[box]\npids = 200").env["TZ"] = "Asia/Kathmandu"
    script = "head -c 300M /dev/zero >/dev/shm/browser && rm /dev/shm/browser && date +%z"
    assert idle.pibox("exec", "--", "sh", "-c", script).stdout == "+0545\n"
    assert 150 < int(idle.pibox("exec", "--", "python3", "-c", MULTIPLY).stdout) < 200
    spawn = 'child_process.spawn("xdg-open", ["https://example.com/?a=%s"], {stdio: "ignore", detached: true})'
    with Terminal(idle, "exec", "--", "node", "-e", spawn) as terminal:
        terminal.expect("Open this on your own machine: https://example.com/?a=%s")


def test_boxes_with_other_programs_share_a_home_while_both_are_busy(box, projects):
    other = projects("other").copy_of(box)
    other.local(f'[box]\nvolume = "{box.volume}"\n[image]\nenv.ONLY_HERE = "1"')
    docker("exec", "--detach", box.container, "sleep", "600")
    assert other.json("up")["image"]["id"] != box.json("status")["image"]["id"]
    box.put(f"{AGENT}/note", "shared")
    assert other.sh(f"cat {AGENT}/note") == "shared" and box.json("up")["changes"] == []


def test_a_tool_that_disappears_is_reported_without_expect(project):
    project.configure(declare("notes"), simple("notes", tool("save") + tool("find"))).pibox("build")
    write_files(project.root, simple("notes", tool("save") + tool("search")))
    done = project.pibox("setup", "--json", status=1)
    assert "notes no longer provides the tool find." in done.stderr
    assert list(findings(json.loads(done.stdout), "fail")) == [("pi.no_tool_lost", "notes")]
    project.pibox("lock", "--accept-lost-tools", "verify")
    project.sh("sed -i s/search/other/ /opt/notes/index.ts", root=True)
    assert (
        "did not load the tool search" in findings(project.json("verify", status=1), "fail")["pi.no_tool_lost", "notes"]
    )
