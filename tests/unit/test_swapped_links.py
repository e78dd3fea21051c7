"""The agent can replace a path with a link after pibox has checked it, and before pibox opens it."""

import os

import pytest

from pibox.core import files
from pibox.core.errors import StepFailed
from tests.support.project import write_files

FILES = {"d/e/key": "A=1\n", "d/e/Dockerfile": "FROM scratch\n", "d/e/index.js": ""}


@pytest.mark.parametrize("swapped", ["d", "d/e"])
@pytest.mark.parametrize(
    "config",
    [
        "[files]\nx = 'd/e/key'",
        "[files]\nx = 'd/e'",
        "[packages.x]\nsource = './d/e'",
        "[image]\ndockerfile = 'd/e/Dockerfile'",
        "[box]\nenv_file = 'd/e/key'",
    ],
)
def test_a_link_that_is_swapped_in_just_before_the_file_is_opened_is_not_followed(fake, monkeypatch, config, swapped):
    for top in (fake.root, fake.home):
        write_files(top, FILES)
    fake.configure(config)
    fake.pibox("trust")
    real_open = os.open

    def swap_and_open(path, flags, *rest, **options):
        if path == "d" and not (fake.root / swapped).is_symlink():
            (fake.root / swapped).rename(fake.root / "away")
            (fake.root / swapped).symlink_to(fake.home / swapped)
        return real_open(path, flags, *rest, **options)

    monkeypatch.setattr(os, "open", swap_and_open)
    assert "became a link" in fake.pibox("exec", "--", "true", status=125).stderr


def test_the_last_part_of_a_real_path_is_no_link_either(tmp_path):
    write_files(tmp_path, {"file": "text"})
    (tmp_path / "link").symlink_to("file")
    assert files.read_limited(tmp_path / "file", 1, "config", is_real=True) == b"text"
    with pytest.raises(StepFailed, match="became a link"):
        files.read_limited(tmp_path / "link", 1, "config", is_real=True)
