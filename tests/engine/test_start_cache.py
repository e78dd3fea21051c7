"""The build's record of pi's start is used, and never changes what pi runs."""

from tests.support.model import turn
from tests.support.packages import declare, extension, simple, tool
from tests.support.project import AGENT, package, write_files

# Counts the scripts for which V8 has accepted stored code. It is imported before pi, without a flag that pibox minds.
COUNTING = """
const vm = require("node:vm");
let accepted = 0;
vm.Script = class extends vm.Script {
  constructor(...given) { super(...given); if (this.cachedDataRejected === false) accepted++; }
};
process.on("exit", () => console.error(`accepted ${accepted}`));
process.argv[1] = "/opt/pi/node_modules/@earendil-works/pi-coding-agent/dist/bundle/cli.js";
import(process.argv[1]);
"""
RELOADING = """
pi.registerCommand("change", { async handler(_, context) {
    const fs = await import("node:fs");
    fs.writeFileSync("/opt/loose/lib/answer.ts", 'console.error("reloaded"); export const answer = "";');
    await context.reload();
} });
"""


def accepted(box):
    said = box.sh("cat >/tmp/count.cjs; PI_OFFLINE=1 node /tmp/count.cjs -p hi </dev/null 2>&1 || true", input=COUNTING)
    return int(said.rpartition("accepted ")[2])


def test_stored_code_is_used_only_while_it_matches(box):
    count = accepted(box)
    assert count >= 5
    box.sh("sed -i s/42/43/ /opt/loose/lib/answer.ts", root=True)  # of the same length, which is all that V8 compares
    assert accepted(box) == count - 1 and turn(box, ("one", {}))["results"] == ["43"]

    box.sh("cd /opt/loose/lib && mv answer.ts real.ts && ln -s real.ts answer.ts && chmod a+w real.ts", root=True)
    box.put(f"{AGENT}/extensions/reloading.ts", extension(RELOADING))
    assert "reloaded" in box.sh("PI_OFFLINE=1 pi --no-session -p /change </dev/null 2>&1")

    box.sh("echo broken >/var/cache/pibox/start/index.json", root=True)
    assert accepted(box) == 0 and turn(box, ("fork", {"task": "x"}))["results"] == ["forked x: true"]


def test_pi_update_points_to_upgrade(box):
    for words in ([], ["--all"], ["self", "--force"]):
        assert "pibox upgrade" in box.pibox("pi", "update", *words, status=1).stderr
    assert "pibox upgrade" not in box.pibox("pi", "--", "update", "--help").stderr


def test_without_caches_and_with_a_dev_package_outside_the_workspace(project):
    write_files(project.home, simple("live", tool("first")))
    project.configure("accelerate = false\n" + declare("live", "dev = true", source="~/live"))
    assert "packages.live.dev" in project.json("up", status=2)["error"]["message"]
    assert "Warming" not in project.pibox("trust", "up").stderr
    project.sh("test ! -e /var/cache/pibox && ! touch /opt/live/made")
    write_files(project.home, simple("live", tool("second")))
    answer = project.json("verify", "--turn")
    assert package(answer, "live")["tools"] == ["second"] and {each["status"] for each in answer["checks"]} == {"pass"}
