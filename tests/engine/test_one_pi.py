"""Extensions get the modules of the pi that runs them, and the processes that they start can still import pi."""

import json

import pytest

from tests.support.model import turn
from tests.support.packages import PI, declare, extension
from tests.support.project import AGENT, FIXTURES, findings
from tests.support.targets import Target

VENDORED = f"/opt/pi/node_modules/{PI}"
# Plain JavaScript in an ES module, which pi hands to Node's own import first.
COMPILED = f"""
import {{ execFileSync, fork }} from "node:child_process";
import {{ once }} from "node:events";
import {{ fileURLToPath }} from "node:url";
import {{ Worker }} from "node:worker_threads";
import {{ SessionManager }} from "{PI}";
import {{ Type }} from "typebox";

const child = fileURLToPath(new URL("child.mjs", import.meta.url));
const isLive = (context) => context.sessionManager instanceof SessionManager;
const run = (...words) => execFileSync(process.execPath, words, {{ encoding: "utf8", input: "" }}).trim();
const firstLine = async ({{ stdout }}) => String((await once(stdout, "data"))[0]).trim();

export default function (pi) {{
  pi.registerCommand("is-live", {{ handler: (_, context) => process.exit(isLive(context) ? 0 : 9) }});
  pi.registerTool({{
    name: "modules", label: "modules", description: "Reports who gets which pi", parameters: Type.Object({{}}),
    async execute(_id, _input, _signal, _update, context) {{
      const found = {{
        live: isLive(context),
        spawned: run(child),
        forked: await firstLine(fork(child, {{ silent: true }})),
        worker: await firstLine(new Worker(child, {{ stdout: true }})),
        child_pi: run(process.argv[1], "--no-session", "-p", "/is-live"),
      }};
      return {{ content: [{{ type: "text", text: JSON.stringify(found) }}], details: {{}} }};
    }},
  }});
}}
"""
FILES = {
    "compiled/package.json": {"name": "compiled", "type": "module", "pi": {"extensions": ["index.js"]}},
    "compiled/index.js": COMPILED,
    "compiled/child.mjs": f'import {{ VERSION }} from "{PI}"; console.log(VERSION);',
    "model.mjs": (FIXTURES / "delegating-model.mjs").read_text(),
}
CONFIG = declare("compiled") + declare("pi-subagents", source="npm:pi-subagents@0.88.1")


@pytest.fixture(scope="module")
def box(projects):
    made = projects().configure(CONFIG, FILES)
    made.pibox("up")
    return made


@pytest.fixture(scope="module", params=["box", "native"])
def target(request, box, projects, caches):
    if request.param == "box":
        return Target(box, [], None, None)
    project = projects().copy_of(box)
    project.env |= caches | {"PIBOX_TRUST": "1", "PATH": "/usr/bin:/bin"}
    project.pibox("up", "--native")
    return Target(project, ["--native"], None, None)


def test_a_compiled_extension_gets_the_live_pi_and_its_children_can_import_pi(target):
    found = json.loads(turn(target, ("modules", {}))["results"][0])
    assert found == {"live": True, "spawned": "1.10.0", "forked": "1.10.0", "worker": "1.10.0", "child_pi": ""}
    assert ("system.one_pi", "system") in findings(target.json("verify"), "pass")


@pytest.mark.parametrize("where", ["foreground", "background"])
def test_a_real_subagent_does_its_task(target, where):
    pi = ["pi", "--provider", "mock", "--model", "mock", "-p", f"Delegate in the {where}"]
    said = target.pibox("exec", "--", "env", "PI_OFFLINE=1", "PI_TELEMETRY=0", "node", "model.mjs", *pi).stdout
    assert (target.project.root / f"{where}.txt").read_text() == "worked out 42\n", said
    assert ("worked out 42" if where == "foreground" else "1 complete") in said, "the parent hears of it"


def test_verify_fails_for_a_second_copy_in_the_process(box):
    library = f"{AGENT}/extensions/own/node_modules/@earendil-works/pi-tui"
    box.put(f"{library}/package.json", {"name": "@earendil-works/pi-tui", "type": "module", "main": "index.js"})
    box.put(f"{library}/index.js", "export const own = 1;")
    box.put(f"{AGENT}/extensions/own/package.json", {"type": "module"})
    box.put(f"{AGENT}/extensions/own/index.js", extension("", 'import "@earendil-works/pi-tui";'))
    assert library in findings(box.json("verify"), "warn")["system.one_pi", "system"]

    box.put(f"{AGENT}/extensions/own/index.js", extension("", f'import "{VENDORED}/dist/index.js";'))
    failed = findings(box.json("verify", status=1), "fail")
    assert set(failed) == {("system.one_pi", "system")} and "extensions/own/index.js" in failed.popitem()[1]

    box.sh(f"rm -r {AGENT}/extensions/own; : >/opt/pi/one-pi.mjs", root=True)
    assert "/opt/compiled/" in findings(box.json("verify", status=1), "fail")["system.one_pi", "system"]
    box.pibox("pi", "--no-session", "-p", "/is-live", status=9)
    box.pibox("recreate")
