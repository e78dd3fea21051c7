"""Small pi packages of the tests' own."""

import json

PI = "@earendil-works/pi-coding-agent"


def tool(name, answer='"done"'):
    """A statement that registers a tool. `answer` is JavaScript."""
    return f"""pi.registerTool({{
        name: "{name}", label: "{name}", description: "A test's tool",
        parameters: {{ type: "object", properties: {{ task: {{ type: "string" }} }} }},
        execute: async (_id, input) => ({{ content: [{{ type: "text", text: {answer} }}], details: {{}} }}),
    }});"""


def hook(event, body):
    return f'pi.on("{event}", async (event, context) => {{ {body} }});'


def command(*names):
    return "".join(f'pi.registerCommand("{name}", {{ handler() {{}} }});' for name in names)


def extension(body, imports=""):
    return f"{imports}\nexport default async function (pi) {{ {body} }}\n"


def skill(name):
    return f"---\nname: {name}\ndescription: A test's skill\n---\nDo nothing.\n"


def simple(name, body, imports="", folder=None, **manifest):
    """The files of a package with one extension, under `folder`."""
    manifest = {"name": name, "version": "1.0.0", "pi": {"extensions": ["index.ts"]}, **manifest}
    folder = f"{name}/" if folder is None else folder
    return {f"{folder}package.json": json.dumps(manifest), f"{folder}index.ts": extension(body, imports)}


def library(name, version, **manifest):
    return {
        "package.json": json.dumps({"name": name, "version": version, **manifest}),
        "index.js": f"module.exports = {json.dumps(version)};",
    }


def declare(name, *lines, source=None):
    return "\n".join([f"[packages.{name}]", f"source = {json.dumps(source or f'./{name}')}", *lines, ""])


AWKWARD = "a \"b\" $HOME ${X} `id` \\ 'c' # é {{ 1 }} \\"
# The box that most tests share: one package of each shape.
KIT_FILES = {
    **simple(
        "pi-fork",
        tool("fork", '`forked ${input.task}: ${isNumber("7")}`'),
        'import isNumber from "is-number";',
        dependencies={"is-number": "7.0.0"},
        optionalDependencies={"@earendil-works/pi-tui": "*"},
        peerDependencies={PI: "*"},
        devDependencies={PI: "*", "pibox-test-no-such-package": "1.0.0"},
    ),
    "pi-fork/.npmrc": "registry=http://127.0.0.1:1/\n",
    "pi-fork/.env": "SECRET=in-the-folder\n",
    "linked/extensions/todo.ts": extension(tool("todo")),
    "linked/extensions/watch.ts": extension('pi.on("turn_end", () => {});'),
    "linked/extensions/unlinked.ts": extension(tool("unlinked")),
    "linked/skill/SKILL.md": skill("linked"),
    "agent/AGENTS.md": "Be brief.\n",
    "hooks/extensions/gate.ts": extension('pi.on("tool_call", () => {});'),
    "notes/skills/take-notes/SKILL.md": skill("take-notes"),
    "notes/extensions/unwanted.ts": extension(tool("unwanted")),
    "loose/lib/answer.ts": 'export const answer = "42";',
    "loose/tools/one.ts": extension(
        tool("one", "answer") + 'pi.registerFlag("loud", { type: "string" });',
        'import { answer } from "../lib/answer.ts";',
    ),
    "loose/tools/two.ts": extension(tool("two")),
}
KIT = f"""
[image]
env = {{ AWKWARD = {json.dumps(AWKWARD)} }}
path = ["/opt/my tools/$bin"]
run = ['''mkdir -p '/opt/my tools/$bin'
printf '#!/bin/sh\\necho "hello # $1"\\n' >'/opt/my tools/$bin/hello' # a comment
chmod 755 '/opt/my tools/$bin/hello' ''']

[files]
".pi/agent/AGENTS.md" = "agent/AGENTS.md"

[settings]
theme = "light"
pi-fork.defaultEffort = "balanced"

{declare("pi-fork", 'expect.tools = ["fork"]')}
{declare("hooks")}
{declare("linked", 'link = ["todo", "watch"]')}
{declare("notes", "extensions = []")}
{declare("loose", 'path = "tools/one.ts"')}
expect = {{ flags = ["--loud"], extensions = ["one.ts"], programs = ["hello"] }}
{declare("pi-aliases", source="npm:pi-aliases@1.0.7")}
"""
