"""In any array, "..." stands for what the earlier layers gave."""

import tomllib

import pytest

from pibox.project.config.layer import merged
from tests.support.packages import declare
from tests.support.project import write_files

PERSONAL = ".config/pibox/pibox.toml"


@pytest.mark.parametrize(
    ("table", "layers", "expected"),
    [
        ("box", [["a", "b"], ["x", "...", "y"]], ["x", "a", "b", "y"]),
        ("box", [["a"], ["...", "b"], ["...", "c"]], ["a", "b", "c"]),
        ("box", [["a"], ["b"], ["...", "c"]], ["b", "c"]),
        ("box", [["a"], None, ["...", "c", "..."]], ["a", "c"]),
        ("box", [["a", "b"], ["...", "a", "c"]], ["a", "b", "c"]),
        ("settings", [["-e", "a"], ["...", "-e", "b"]], ["-e", "a", "-e", "b"]),
        ("box", [["...", "a"]], ["a"]),
        ("box", [["..."]], None),
        ("box", [["a"], ["..."]], ["a"]),
        ("box", [["a"], []], []),
    ],
)
def test_the_earlier_items_take_the_place_of_the_dots(table, layers, expected):
    contents = [{table: {} if items is None else {"key": items}} for items in layers]
    assert merged(contents)[table].get("key") == expected


def test_config_shows_every_layer_of_an_array_and_anchors_each_path(project):
    write_files(project.home, {PERSONAL: '[box]\nmounts = ["...", "./a:/a"]\n[ssh]\ninclude = ["...", "mine"]\n'})
    project.configure(
        '[box]\nmounts = ["...", "./b:/b"]\nports = ["...", 80]\n' + declare("a", 'skills = ["..."]', source="npm:a"),
        {"pibox.local.toml": '[box]\nmounts = ["..."]\n'},
    )
    values = {each["key"]: (each["value"], each["layers"]) for each in project.json("config")["values"]}
    assert values["box.mounts"] == ([f"{project.home}/.config/pibox/a:/a", "./b:/b"], ["personal", "project"])
    assert values["ssh.include"] == ([f"{project.home}/.config/pibox/mine"], ["personal"])
    assert values["box.ports"] == ([80], ["project"]) and "packages.a.skills" not in values
    assert "# personal + project" in project.pibox("config").stdout


@pytest.mark.parametrize(
    ("personal", "own", "expected"),
    [
        ('"A", "B", "C"', '"...", "not valid"', "project/pibox.toml:4: box.pass_env[1] must"),
        ('"A", "not valid"', '"X", "Y", "..."', "pibox/pibox.toml:2: box.pass_env[1] must"),
    ],
)
def test_an_error_names_the_file_and_the_place_of_the_item(project, personal, own, expected):
    write_files(project.home, {PERSONAL: f"[box]\npass_env = [{personal}]\n"})
    project.configure(f"[box]\npass_env = [{own}]\n")
    assert expected in project.json("config", status=2)["error"]["message"]


def test_dots_that_the_agent_adds_need_approval(fake):
    write_files(fake.home, {PERSONAL: '[box]\npass_env = ["SECRET"]\n'})
    fake.configure('[box]\npass_env = ["A"]\n').pibox("trust")
    assert fake.configure('[box]\npass_env = ["...", "A"]\n').json("up", status=2)["error"]["code"] == "not-approved"


def test_add_keeps_the_earlier_items_and_pibox_toml_stays_whole(world):
    project = world.project
    write_files(project.home, {PERSONAL: '[image]\napt = ["vim", "pandoc"]\n[settings]\nextensions = ["-builtin:a"]\n'})
    project.pibox("add", "pi-studio")
    project.pibox("add", "pi-mcp-adapter", "--local")
    project.pibox("add", "pi-markdown-preview", "--local")
    shared, local = (tomllib.loads((project.root / name).read_text()) for name in ("pibox.toml", "pibox.local.toml"))
    assert shared["image"] == {"apt": ["...", "pandoc"]} and "image" not in local
    assert local["settings"] == {"extensions": ["...", "-builtin:mcp"]}
    project.pibox("remove", "pi-mcp-adapter")
    assert "settings" not in (project.root / "pibox.local.toml").read_text()
