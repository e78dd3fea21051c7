"""The table of entry forms, which the unit tests hold our code against, is held against real pi."""

import json

from tests.support.entry_forms import HOME, IDENTITIES
from tests.support.project import docker

SCRIPT = f"""
const pi = await import("/opt/pi/node_modules/@earendil-works/pi-coding-agent/dist/index.js");
const settingsManager = pi.SettingsManager.inMemory();
const manager = new pi.DefaultPackageManager({{ cwd: "/", agentDir: "{HOME}/.pi/agent", settingsManager }});
console.log(JSON.stringify(JSON.parse(process.argv[1]).map((form) => manager.getPackageIdentity(form, "user"))));
"""


def test_pi_agrees_with_the_table(kit):
    node = ["node", "--input-type=module", "-e", SCRIPT, json.dumps(list(IDENTITIES))]
    assert (
        dict(zip(IDENTITIES, json.loads(docker("run", "--rm", "--network=none", kit.image, *node)), strict=True))
        == IDENTITIES
    )
