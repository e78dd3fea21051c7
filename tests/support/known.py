"""Fixtures in the shape of the catalog's packages that the tests cannot download."""

from tests.support.packages import command, extension, simple, skill, tool

HANDOFF_STORE = "fs.mkdirSync(`${process.env.HOME}/.agent/agent-handoff`, { recursive: true });"
NPM = {
    "pi-observational-memory": ("pi-observational-memory", tool("recall") + command("om:status", "om:view")),
    "pi-handoff": ("@fleetingecho/pi-handoff", tool("handoff") + command("pi-handoff") + HANDOFF_STORE),
    "pi-observers": ("pi-observers", command("observers", "goal", "remember")),
    "reliability": (
        "@firstpick/pi-extension-small-modal-reliability",
        tool("reliability_status") + tool("reliability_record_progress") + command("reliability"),
    ),
    "pi-studio": ("pi-studio", command("studio")),
    "pi-atelier": ("pi-atelier", command("atelier")),
}
FOLDERS = {"pi-handoff/skills/write-handoff/SKILL.md": skill("write-handoff")}
for name, (npm_name, body) in NPM.items():
    manifest = {"extensions": ["index.ts"], **({"skills": ["skills"]} if name == "pi-handoff" else {})}
    FOLDERS |= simple(npm_name, body, 'import fs from "node:fs";', folder=f"{name}/", pi=manifest)

TASK = 'execFileSync("/opt/pi-toolkit/bin/pi-task", [input.task], { encoding: "utf8" })'
REPOSITORIES = {
    "https://github.com/elpapi42/pi-fork": simple("pi-fork", tool("fork"), folder=""),
    "https://gitea.jordbo.se/joakimp/pi-extensions": {
        "extensions/task.ts": extension(tool("task", TASK), 'import { execFileSync } from "node:child_process";'),
        "extensions/fork-gate.ts": extension('pi.on("tool_call", () => {});'),
        "extensions/ssh-controlmaster.ts": extension('pi.registerFlag("ssh", { type: "string" });'),
        "extensions/aws-sso-keeper.ts": extension('pi.on("turn_start", () => {});'),
        "extensions/todo.ts": extension(tool("todo")),
        "skill/SKILL.md": skill("pi-extensions"),
    },
    "https://gitea.jordbo.se/joakimp/pi-toolkit": {
        "bin/pi-task": '#!/usr/bin/env bash\nprintf "%s %s" "$(cat "$(dirname "$0")/../verb")" "$1"\n',
        "verb": "ran",
    },
}
