"""The commands, flags, keys and checks of the first release still exist. The engine tests look at the JSON fields."""

import pytest

from pibox.cli.commands import namespace
from pibox.project.config import schema
from tests.support.released import check_ids, commands_of, keys_of, released

NOW = commands_of(namespace)


@pytest.mark.parametrize(("name", "then"), released("commands").items())
def test_a_command_keeps_its_flags_and_their_defaults(name, then):
    assert set(then["flags"]) <= set(NOW[name]["flags"])
    assert all(each in NOW[name]["parameters"] for each in then["parameters"])


def test_the_config_keeps_its_keys_and_their_defaults():
    assert set(released("keys")) <= keys_of(schema.Config)


def test_verify_keeps_its_checks():
    assert set(released("checks")) <= check_ids()
