"""A command that a message recommends works on the target that the message is about."""

import ast
import re
import shlex

import pytest

from pibox.cli.commands import namespace
from pibox.core import resources
from pibox.core.advice import Selection, advise, selecting

FLAGS = {context.name: set(context.flags) for context in namespace.to_contexts()}
FILES = {*resources.HOST_SIDE.rglob("*.py"), *resources.CHECKS.glob("*.py")}
TREES = {file: ast.parse(file.read_text()) for file in FILES}


@pytest.mark.parametrize(
    ("target", "flags"),
    [
        (Selection(), []),
        (Selection(native=True), ["--native"]),
        (Selection(host="nas", native=True), ["--host", "nas"]),
        (Selection(host="nas", box="review"), ["--host", "nas", "--box", "review"]),
    ],
)
def test_advice_names_its_target_and_quotes_its_arguments(target, flags):
    with selecting(target):
        advice = advise("restore", "/my backups/it's.tar")
    assert shlex.split(str(advice)) == ["pibox", "restore", *flags, "/my backups/it's.tar"]


def test_text_and_json_both_name_the_box(fake):
    hint = fake.json("verify", "--box", "review", status=3)["error"]["hint"]
    assert hint == "Run: pibox up --box review" and hint in fake.pibox("verify", "--box", "review", status=3).stderr


@pytest.mark.parametrize(("busy", "asking"), [("other", "review"), (None, "review"), ("other", None)])
def test_advice_about_a_busy_box_names_that_box(fake, busy, asking):
    def flags(box):
        return ["--box", box] if box else []

    fake.engine.work[fake.json("up", *flags(busy))["container"]["id"]] = "pi"
    hint = fake.configure("[image]\napt = ['jq']").json("up", *flags(asking), status=1)["error"]["hint"]
    assert f"`{shlex.join(['pibox', 'down', *flags(busy)])}`" in hint


def test_every_advised_command_and_flag_exists():
    calls = [node for tree in TREES.values() for node in ast.walk(tree) if isinstance(node, ast.Call)]
    advised = [call.args for call in calls if ast.unparse(call.func) == "advise"]
    assert len(advised) > 30
    for command, *arguments in advised:
        words = [each.value for each in arguments if isinstance(each, ast.Constant)]
        assert {word for word in words if re.match(r"--\w", word)} <= FLAGS[command.value]


def test_no_message_spells_out_a_command_that_changes_a_box():
    """Without its --host or --box, such a command would act on the wrong box."""
    literal = re.compile(r"pibox (up|recreate|restore|backup|import|uninstall|settings|verify|shell)\b(?! --native)")
    found = []
    for file, tree in TREES.items():
        docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        texts = (node for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in docstrings)
        found += [(file.name, match[0]) for node in texts if (match := literal.search(str(node.value)))]
    # These are about a box that the user has yet to choose.
    assert sorted(found) == [(file, "pibox import") for file in ("existing_pi.py", "inventory.py", "tasks.py")]


def test_a_mistyped_box_name_is_pointed_out(fake):
    fake.pibox("up", "--box", "fix-login")
    assert "has no box named fix-logn" in fake.pibox("logs", "--box", "fix-logn", status=3).stderr
    said = fake.pibox("up", "--box", "fix-logn").stderr
    assert "If you meant the box fix-login, remove this new one with: pibox down --box fix-logn" in said
    assert "meant" not in fake.pibox("up", "--box", "review").stderr
    assert "If you meant the box review," in fake.pibox("up", "--box", "reveiw").stderr
    assert "run: pibox down --box review" in fake.pibox("down", "--box", "revew").stderr


def test_down_with_the_volume_says_how_to_remove_the_other_boxes(fake):
    fake.pibox("up")
    container = fake.json("up", "--box", "review")["container"]["name"]
    assert "those boxes with: pibox down --box review" in fake.pibox("down", "--volume", status=1).stderr
    assert "run: pibox down --box review" in fake.pibox("down", "--box", container).stderr


def test_status_says_what_to_do_about_an_outdated_box(fake):
    assert "next" not in fake.pibox("up", "--box", "review", "status", "--box", "review").stdout
    assert "pibox up --box review" in fake.configure("[box]\ncpus = 1").pibox("status", "--box", "review").stdout
