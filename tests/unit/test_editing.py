"""init, remove, the layers, and edits that keep a file's comments."""

import json
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pibox.project.config import catalog
from pibox.project.config.editing import with_additions, without
from pibox.project.config.layer import merged
from pibox.project.config.schema import Config
from tests.support.packages import declare, extension, simple
from tests.support.project import PIBOX, run, write_files

LAYOUTS = [
    "",
    "# only a comment",
    '[packages.a] # first\nsource = "npm:a" # pinned\n\n# About the image\n[image]\napt = [\n  "vim", # mine\n]\n',
    '[packages]\na = { source = "npm:a" } # inline\n\n# last\n',
    'packages = { a = { source = "npm:a" } } # all inline\nimage = { apt = ["vim"] }\nsettings = { theme = "dark" }\n',
    'packages.a.source = "npm:a" # dotted\nsettings.pi-fork.costFooter = false\nbox.memory = "1g"',
    '[packages.a]\nsource = "npm:a"\n[settings.x]\ny = 1 # mid\n[packages.a.expect]\ntools = ["t"]\n[box]\n# none\n',
    '[settings]\npi-fork.defaultEffort = "deep" # mine\n[[checks]]\nname = "n"\nrun = """\n[box]\n"""\n',
]
ENTRIES = [*catalog.entries().values(), *catalog.presets().values()]


def comments(text):
    return [line.partition("# ")[2] for line in text.splitlines() if "# " in line]


@given(st.sampled_from(LAYOUTS), st.lists(st.sampled_from(ENTRIES), max_size=4))
def test_additions_keep_every_comment_and_value(layout, entries):
    text = layout
    for entry in entries:
        text = with_additions(text, entry.text)
        assert with_additions(text, entry.text) == text
    content = tomllib.loads(text)
    assert [each for each in comments(text) if each in comments(layout)] == comments(layout)
    assert set(Config.model_validate(content).packages) >= {entry.name for entry in entries if entry.package}
    for table in ("packages", "settings", "checks"):
        theirs = {key: value for key, value in tomllib.loads(layout).items() if key == table}
        assert merged([content, theirs]) == content


@pytest.mark.parametrize("layout", [each for each in LAYOUTS if "npm:a" in each])
def test_an_expectation_is_added_and_the_package_removed_in_any_layout(layout):
    text = with_additions(layout, '[packages.a]\nexpect.tools = ["t", "u"]\nexpect.flags = ["f"]\n')
    assert tomllib.loads(text)["packages"]["a"]["expect"] == {"tools": ["t", "u"], "flags": ["f"]}
    text = without(text, [("packages", "a")])
    assert tomllib.loads(text) == {key: value for key, value in tomllib.loads(layout).items() if key != "packages"}
    assert [line for line in layout.splitlines() if line.startswith("#") and line not in text] == []


def test_a_comment_stays_above_its_own_table():
    text = with_additions(LAYOUTS[2], '[packages.a]\nscripts = true\n\n[packages.b]\nsource = "npm:b"\n')
    assert "scripts = true\n\n# About the image\n[image]" in text


def test_remove_keeps_the_files_form_and_the_users_own_settings(project):
    project.pibox("init", "--preset", "delegation")
    assert project.json("init", status=2)["error"]["code"] == "config-exists"
    file = project.root / "pibox.toml"
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"81000", b"5").replace(b"\n", b"\r\n"))
    file.chmod(0o640)
    project.pibox("remove", "pi-fork")
    assert "[settings.observational-memory] is kept" in project.pibox("remove", "pi-observational-memory").stdout
    content = file.read_bytes()
    assert tomllib.loads(content.decode("utf-8-sig"))["settings"] == {"observational-memory": {"compactAfterTokens": 5}}
    assert content.startswith(b"\xef\xbb\xbf#") and b"\n" not in content.replace(b"\r\n", b"")
    assert file.stat().st_mode & 0o777 == 0o640
    assert "pi-toolkit" in project.json("remove", "pi-tolkit", status=2)["error"]["hint"]


def test_no_edit_goes_through_a_link_out_of_the_workspace(project):
    write_files(project.home, {"other.toml": declare("a", source="npm:a")})
    (project.root / "pibox.toml").symlink_to(project.home / "other.toml")
    assert "is a link to" in project.json("remove", "a", status=2)["error"]["message"]


def test_config_names_each_values_layer(project):
    personal = '[box]\nmemory = "1g"\nmounts = ["./notes:/notes"]\n[image]\napt = ["vim"]\n' + declare(
        "a", source="npm:a"
    )
    write_files(project.home, {".config/pibox/pibox.toml": personal})
    project.configure('[image]\napt = ["tmux"]\n', {"pibox.local.toml": "[packages.a]\nscripts = true\n"})
    values = project.json("config", env={"PIBOX_BASE": "mine"})["values"]
    assert {each["key"]: (each["value"], each["layer"]) for each in values}.items() >= {
        "image.apt": (["tmux"], "project"),
        "image.base": ("mine", "environment"),
        "box.mounts": ([f"{project.home}/.config/pibox/notes:/notes"], "personal"),
        "box.network": ("bridge", "default"),
        "packages.a.source": ("npm:a", "personal"),
        "packages.a.scripts": (True, "local"),
    }.items()
    assert "valid on its own" in project.configure("[packages.a]\n").json("config", status=2)["error"]["hint"]
    write_files(project.root, {"pibox.local.toml": "\n[box]\nmemroy = 1\n"})
    assert "pibox.local.toml:3: box.memroy" in project.json("config", status=2)["error"]["message"]


def test_init_describes_a_pi_that_was_set_up_by_hand(project):
    entries = ["npm:a@1", {"source": "git:github:o/b@v2", "skills": []}, "../../src/c", "/gone", "npm:a@2"]
    settings = {
        "packages": [*entries, "https://me:hunter2@example.com/o/d"],
        "extensions": ["-builtin:mcp", "-extensions/off.ts"],
        "theme": "dark",
        "mcp": {"url": "https://example.com/?api_key=hunter2", "args": ["--token", "hunter2"], "DB_PWD": "hunter2"},
        "shellPath": "/opt/homebrew/bin/bash",
        "lastChangelogVersion": "1.0.0",
        "pi-fork": {"extensions": None, "costFooter": False, "environment": {"EXA_API_KEY": "hunter2"}},
        "observational-memory": {"observeAfterTokens": 9000},
    }
    loose = [".pi/agent/extensions/mine.ts", ".pi/agent/extensions/off.ts", "src/kit/extensions/todo.ts"]
    files = {".pi/agent/settings.json": "\ufeff" + json.dumps(settings), **simple("c", "", folder="src/c/")}
    write_files(project.home, files | dict.fromkeys(loose, extension("")))
    (project.home / ".pi/agent/extensions/todo.ts").symlink_to(project.home / loose[2])
    run("git", "init", project.root)

    done = project.pibox("init", "--from", "~/.pi")
    text = (project.root / "pibox.toml").read_text()
    assert tomllib.loads(text) == {
        "packages": {
            "a": {"source": "npm:a@1"},
            "b": {"source": "git:github.com/o/b@v2", "skills": []},
            "c": {"source": "~/src/c"},
            "mine": {"source": "./pi-packages/mine", "path": "mine.ts", "link": True},
            "kit": {"source": "~/src/kit", "link": ["todo"]},
        },
        "settings": {
            "extensions": ["-builtin:mcp"],
            "theme": "dark",
            "pi-fork": {"costFooter": False},
            "observational-memory": {"observeAfterTokens": 9000},
        },
    }
    assert "hunter2" not in done.stdout
    assert all(named in done.stdout for named in ("/gone", "EXA_API_KEY", "shellPath", "packages[5]", "null"))
    assert project.json("trust")["changes"] == []
    assert (project.root / ".gitignore").read_text() == "pibox.local.toml\n"


def test_no_login_is_vendored_with_an_extension_beside_it(project):
    files = {"auth.json": {"groq": {"type": "api_key", "key": "k"}}, "settings.json": {"packages": ["a.ts", "b.ts"]}}
    files |= {"a.ts": extension(""), "b.ts": extension("", 'import "./a.ts";')}
    write_files(project.home / ".pi/agent", files)
    assert "auth.json" in project.json("add", "~/.pi/agent", status=2)["error"]["message"]
    assert "would copy auth.json" in project.pibox("init", "--from", "~/.pi").stdout
    written = tomllib.loads((project.root / "pibox.toml").read_text())
    assert written == {"packages": {"a": {"source": "./pi-packages/a", "path": "a.ts"}}}


def test_init_does_not_approve_what_the_agent_could_have_written(project):
    write_files(project.home, {".ssh/id": ""})
    write_files(project.root, {".pi/settings.json": {"packages": ["~/.ssh"]}})
    assert project.json("init", "--from", ".pi")["approved"] == []
    assert project.json("build", status=2)["error"]["code"] == "not-approved"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("pibox doc", "doctor"),
        ("pibox add pi-f", "pi-fork"),
        ("pibox remove m", "mine"),
        ("pibox usage --s", "--since"),
    ],
)
def test_bash_completes(project, typed, offered):
    project.configure(declare("mine", source="npm:a"))
    script = project.pibox("--print-completion-script", "bash").stdout
    script += f"\nCOMP_WORDS=({typed}); COMP_CWORD={typed.count(' ')}"
    script += f'; _complete_pibox pibox {typed.split()[-1]}; echo "${{COMPREPLY[@]}}"'
    path = f"{Path(PIBOX).parent}:{project.env['PATH']}"
    assert run("bash", "-c", script, cwd=project.root, env=project.env | {"PATH": path}).stdout.strip() == offered
