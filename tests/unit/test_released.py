"""The commands, flags, keys and checks of the first release still exist. The engine tests look at the JSON fields."""

import re

import pytest

from pibox.core import resources
from pibox.project.config import schema
from pibox.tasks import namespace
from tests.support.released import commands_of, keys_of, released

NOW = commands_of(namespace)


@pytest.mark.parametrize(("name", "then"), released("commands").items())
def test_a_command_keeps_its_flags_and_their_defaults(name, then):
    assert set(then["flags"]) <= set(NOW[name]["flags"])
    assert NOW[name]["parameters"][: len(then["parameters"])] == then["parameters"]


def test_the_config_keeps_its_keys_and_their_defaults():
    assert set(released("keys")) <= set(keys_of(schema))


def test_verify_keeps_its_checks():
    files = {file.stem.removeprefix("check_"): file.read_text() for file in resources.CHECKS.glob("check_*.py")}
    ids = {f"{layer}.{name}" for layer, text in files.items() for name in re.findall(r"(?m)^def check_(\w+)", text)}
    assert set(released("checks")) <= ids
