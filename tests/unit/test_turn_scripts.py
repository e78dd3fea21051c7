"""The copy of the workspace in which a turn runs."""

import json

import pytest

from checks import copy_workspace
from tests.support.project import write_files


@pytest.fixture
def copy(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("PI_CODING_AGENT_DIR", raising=False)
    settings = {"packages": ["npm:x", {"source": "../own"}], "extensions": ["./local.ts"]}
    write_files(tmp_path, {"work/.pi/settings.json": settings, "work/docs/rules.md": "Rules", "work/src/a": "a"})
    (tmp_path / "work/AGENTS.md").symlink_to(tmp_path / "work/docs/rules.md")

    def copy(extent):
        copy_workspace.main(str(tmp_path / "work"), extent)
        return tmp_path / "home/workspace/work"

    return copy


def test_only_what_pi_reads_is_copied_and_no_link_leads_back(copy, tmp_path):
    made = copy("pi")
    (made / "AGENTS.md").write_text("Changed")
    assert (tmp_path / "work/AGENTS.md").read_text() == "Rules" and not (made / "src").exists()
    settings = json.loads((made / ".pi/settings.json").read_text())
    assert settings == {"packages": ["npm:x", {"source": f"{tmp_path}/work/own"}], "extensions": ["./local.ts"]}


def test_the_copy_of_a_worktree_does_not_lead_to_its_repository(copy, tmp_path):
    write_files(tmp_path, {"work/.git": "gitdir: /elsewhere"})
    made = copy("all")
    assert (made / "src/a").read_text() == "a" and (made / ".git").is_dir()


@pytest.mark.parametrize("decision", [True, False])
def test_the_copy_is_trusted_as_the_workspace_is(copy, tmp_path, decision):
    write_files(tmp_path, {"home/.pi/agent/trust.json": {"/": not decision, str(tmp_path): decision}})
    made = copy("pi")
    assert json.loads((tmp_path / "home/.pi/agent/trust.json").read_text())[str(made)] is decision


def test_a_workspace_over_the_limit_is_refused_before_that_file_is_copied(copy, tmp_path):
    with (tmp_path / "work/large").open("wb") as file:
        file.truncate(copy_workspace.SIZE_LIMIT + 1)
    with pytest.raises(SystemExit, match="limit of 2 GiB"):
        copy("all")
    assert not (tmp_path / "home/workspace/work/large").exists()
