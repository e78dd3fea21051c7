"""What a release stored opens in every later one. The files under fixtures/formats are never changed."""

import json
import os
import shutil
import tarfile
import tomllib
from contextlib import closing
from pathlib import Path

import pytest

from devtools.programs import from_conda
from pibox.features.compare.comparison import Record
from pibox.features.runs.records import Run
from pibox.project import mcp_tools, own_logins, trust
from pibox.project.lock import file as lock_file
from pibox.project.trust import approvals
from pibox.project.workspace import Workspace, find_workspace
from pibox.targets.box import archive
from pibox.targets.container import spending
from pibox_entry import manifest, models, record
from pibox_entry.key_paths import leaves, value_at
from pibox_entry.native import layout
from pibox_entry.snapshots import store
from pibox_entry.snapshots.checkpoint import area_of
from pibox_entry.snapshots.restic_snapshots import ResticSnapshots
from pibox_entry.snapshots.scope import Scope
from tests.support.homes import image, snapshot
from tests.support.locks import read_lock
from tests.support.project import FIXTURES, run, write_files

FORMATS = FIXTURES / "formats"
NEWEST = {
    "pibox.toml": 1,
    "pibox.lock": lock_file.FORMAT,
    "manifest.json": manifest.FORMAT,
    "record.json": record.FORMAT,
    "seal.json": models.FORMAT,
    "backup.tar": archive.FORMAT,
    "install.json": layout.FORMAT,
    "approved.json": approvals.FORMAT,
    "snapshots.tar": store.FORMAT,
    "run.json": Run.model_fields["format"].default,
}


def test_the_credentials_of_format_1_are_read():
    logins = own_logins.read(FORMATS / "1/credentials.json")
    assert logins == {"anthropic": ("oauth", "", ""), "mine": ("key", "not-a-secret", "http://localhost:8000/v1")}


def stored(name):
    return (FORMATS / "1" / name).read_text()


@pytest.mark.parametrize(("name", "newest"), NEWEST.items())
def test_every_format_has_its_fixture(name, newest):
    assert all((FORMATS / str(number) / name).is_file() for number in range(1, newest + 1))


@pytest.fixture
def with_every_key(load):
    return load(stored("pibox.toml"), {"AGENTS.md": "Be brief.\n", "live/index.ts": ""})


def test_config_1_keeps_each_value(with_every_key):
    loaded = with_every_key.config.model_dump(mode="json")
    assert [path for path, value in leaves(tomllib.loads(stored("pibox.toml"))) if value_at(loaded, path) != value] == [
        ("checks",)  # each of which gains the key that it lacks
    ]
    assert [check["jq"] or check["run"] for check in loaded["checks"]] == ['.theme == "dark"', "tree --version"]


def test_approvals_1_still_cover_their_config(with_every_key):
    workspace = with_every_key.workspace
    assert trust.changes(with_every_key)
    write_files(
        workspace.state, {"approved.json": stored("approved.json").replace("/srv/project", str(workspace.root))}
    )
    assert trust.changes(with_every_key, native=True) == []


def test_boxes_and_volumes_keep_their_names():
    main, named = (Workspace(Path("/srv/My Project é"), None, box=box) for box in (None, "review"))
    assert (main.name, named.name) == ("pibox-my-project-e05c039935", "pibox-my-project-review-8be95c5d4c")
    assert main.volume == named.volume == "pibox-my-project-e05c039935-home"


def test_snapshots_1_still_give_their_files(tmp_path):
    shutil.unpack_archive(FORMATS / "1/snapshots.tar", tmp_path / "old")
    (tmp_path / "restic-0.18").symlink_to(from_conda("restic"))
    old, scope = (
        ResticSnapshots(str(tmp_path / "old")),
        Scope("/srv/project/work", None, [], "/home", "/home/.pi/agent"),
    )
    (taken,) = old.records(scope.folder)
    with closing(store.Store(old.folder)) as opened:
        found = old.versions(scope, area_of(opened, scope, "workspace"), taken["id"])
        assert found["/srv/project/work/link"].content == "notes.txt"
        assert opened.content(found["/srv/project/work/notes.txt"]) == b"kept\n"


def test_snapshots_2_still_give_their_files(tmp_path):
    run("tar", "-xf", FORMATS / "2/snapshots.tar", "-C", tmp_path)
    scope = Scope("/srv/project/work", None, [], "/home", "/home/.pi/agent")
    with closing(store.Store(str(tmp_path))) as opened:
        prompt, session = opened.steps(scope.folder)
        assert (prompt.text, prompt.session) == ("rm notes.txt", session.id)
        (change,) = area_of(opened, scope, "workspace").changes_of(prompt.id)
        assert (change.path, opened.content(change.old), change.new) == (f"{scope.folder}/notes.txt", b"kept\n", None)


def test_the_tools_of_mcp_servers_1(project):
    write_files((workspace := find_workspace()).state, {"mcp-tools.json": (FORMATS / "1/mcp-tools.json").read_text()})
    assert mcp_tools.remembered(workspace) == {"notes": ["add", "find"]}


def test_comparison_1_is_read_whole():
    assert Record.model_validate_json(stored("comparison.json")).model_dump() == json.loads(stored("comparison.json"))


def test_run_1_is_read_whole():
    assert Run.model_validate_json(stored("run.json")).model_dump(exclude_unset=True) == json.loads(stored("run.json"))


def test_manifest_1_is_read_whole():
    assert json.loads(manifest.parse_manifest(stored("manifest.json")).to_json()) == json.loads(stored("manifest.json"))


def test_seal_1_restores_the_users_own_models(home):
    write_files(home.agent, {"models.json": stored("models.json"), "pibox/seal.json": stored("seal.json")})
    assert models.converge_models(home.places, {}).problems == []
    own = '{\n  // my own\n  "providers": {"local": {"baseUrl": "http://localhost:8000/v1"}},\n}\n'
    assert snapshot(home.agent) == {"models.json": own.encode()}


def test_install_1_is_read_whole_and_kept_by_an_update(tmp_path):
    shutil.copy(FORMATS / "1/install.json", tmp_path)
    layout.Layout(str(tmp_path)).remember(problems=["new"])
    assert layout.Layout(str(tmp_path)).state == json.loads(stored("install.json")) | {"problems": ["new"]}


def test_lock_1():
    lock = read_lock(FORMATS / "1/pibox.lock")
    assert (lock.base.image, lock.pi.version) == ("node:24-trixie-slim", "1.10.0")
    assert (lock.packages["from-git"].commit, lock.packages["from-git"].path) == ("b" * 40, "sub")
    assert lock.packages["from-folder"].digest == "sha256:" + "c" * 64
    assert lock.packages["pi-subagents"].tree["node_modules/acorn"]["version"] == "8.18.0"


def test_backup_1():
    assert archive.check(FORMATS / "1/backup.tar").owner == (501, 20)
    with tarfile.open(FORMATS / "1/backup.tar") as tar:
        assert tar.extractfile("./.pi/agent/pibox/record.json").read() == (FORMATS / "1/record.json").read_bytes()


def test_backup_2(fake):
    fake.machine.ids = os.getuid(), os.getgid()
    assert fake.json("restore", FORMATS / "2/backup.tar")["services"] == ["db"]
    assert (fake.engine.folder_of(fake.volume) / ".pi/agent/notes").read_text() == "home"
    assert (fake.engine.folder_of(f"{fake.container}-data-db") / "base/rows").read_text() == "data"


def test_backup_3(fake):
    fake.machine.ids = os.getuid(), os.getgid()
    assert "a pod's workspace" in fake.pibox("restore", FORMATS / "3/backup.tar").stderr
    assert (fake.engine.folder_of(fake.volume) / ".pi/agent/notes").read_text() == "home"
    assert (fake.engine.folder_of(f"{fake.container}-data-db") / "base/rows").read_text() == "data"


def test_record_1_undoes_all_that_it_names(home):
    run("tar", "-xf", FORMATS / "1/backup.tar", "-C", home.folder, "--no-same-owner")
    assert home.converge(image()).notes == []
    assert home.read() == {"mine": 1, "packages": ["npm:old@1.0.0"]}
    assert set(snapshot(home.folder)) == {
        f".pi/agent/{n}" for n in ("settings.json", "pibox/record.json", "extensions/old.ts")
    }


def test_lock_2():
    lock = read_lock(FORMATS / "2/pibox.lock")
    assert lock_file.encoded(lock) == (FORMATS / "2/pibox.lock").read_bytes()
    assert lock.tools["uv"].platforms["osx-arm64"].packages == {"osx-arm64/uv-0.9.0-h0_0.conda": "e" * 64}
    assert (lock.provided["from-git"].tools, lock.provided["from-git"].lost) == (["fork"], ["spoon"])


def test_spending_1():
    assert float(run("sh", "-c", spending.SUM, "sh", FORMATS / "1/spending").stdout) == 0.42


def test_lock_3_keeps_the_image_of_a_service():
    lock = read_lock(file := FORMATS / "3/pibox.lock")
    assert (lock.services["db"].image, lock.services["db"].digest) == ("postgres:17", "sha256:" + "17" * 32)
    assert json.loads(lock_file.encoded(lock)) == json.loads(file.read_text())
