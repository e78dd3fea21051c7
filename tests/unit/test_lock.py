import json
import os
import tarfile

import pytest

from pibox.core.errors import BadInput, StepFailed
from pibox.image.base import Base
from pibox.image.recipe import Recipe
from pibox.project.config.entries import Git
from pibox.project.lock import folder, git
from pibox.project.lock.file import write_lock
from pibox.project.lock.npmrc import Npmrc, read_npmrc
from pibox.project.lock.update import outdated
from tests.support.locks import read_lock
from tests.support.packages import declare
from tests.support.project import PI, ROOT, write_files
from tests.support.servers import Repository

STARTER = ROOT / "examples/starter"


def names(archive):
    archive.seek(0)
    return tarfile.open(fileobj=archive).getnames()


def test_the_starters_lock_is_current_and_names_no_registry(load):
    project = load((STARTER / "pibox.toml").read_text())
    assert outdated(project, read_lock(STARTER / "pibox.lock")) == []
    assert "://" not in (STARTER / "pibox.lock").read_text()


def test_what_makes_a_lock_out_of_date(load):
    text, lock = (STARTER / "pibox.toml").read_text(), read_lock(STARTER / "pibox.lock")
    assert outdated(load(text.replace(f'"{lock.pi.version}"', '"^2"')), lock) == ["pi"]
    assert outdated(load(text.replace("aliases@1.0.7", "aliases")), lock) == ["pi-aliases"]
    only_pi = text.partition("[packages")[0]
    assert outdated(load(only_pi + declare("new", source="npm:new")), lock) == ["new", *lock.packages]
    assert outdated(load(text.replace('"dark"', '"light"')), lock) == []


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: text.replace('"format": 2', '"format": 4'), "newer pibox"),
        (lambda text: "<<<<<<< HEAD\n" + text, "line 1"),
        (lambda text: text.replace('"source"', '"commit": "--output=x", "source"'), "pi.commit"),
    ],
)
def test_an_unreadable_lock_is_refused(tmp_path, change, words):
    (tmp_path / "lock").write_text(change((STARTER / "pibox.lock").read_text()))
    with pytest.raises(BadInput, match=words):
        read_lock(tmp_path / "lock")


def test_a_lock_is_never_written_through_a_link(tmp_path):
    (tmp_path / "private").write_text("mine")
    (tmp_path / "lock").symlink_to("private")
    write_lock(tmp_path / "lock", read_lock(STARTER / "pibox.lock"))
    assert (tmp_path / "private").read_text() == "mine"
    assert (tmp_path / "lock").read_bytes() == (STARTER / "pibox.lock").read_bytes()


def test_a_folders_digest_depends_on_its_content_alone(tmp_path):
    write_files(tmp_path, {"x/a.ts": "1", "x/sub/b.ts": "2", "secret": "3"})
    (tmp_path / "x/link").symlink_to(tmp_path / "secret")

    def digest():
        return folder.digest(tmp_path / "x")

    first = digest()
    write_files(
        tmp_path,
        {"x/node_modules/c": "", "x/.env.production": "", "x/.DS_Store": "", "x/pibox.lock": "", "secret": "4"},
    )
    os.utime(tmp_path / "x/a.ts", (0, 0))
    (tmp_path / "x/a.ts").chmod(0o600)
    assert digest() == first
    archive, packed = folder.archive(tmp_path / "x")
    assert packed == first and names(archive) == ["package/a.ts", "package/link", "package/sub/b.ts"]
    (tmp_path / "x/a.ts").chmod(0o700)
    executable = digest()
    (tmp_path / "x/a.ts").write_text("9")
    assert len({first, executable, digest()}) == 3


def test_git_refs(project, tmp_path):
    remote = Repository(tmp_path / "remote", branch="trunk")
    first = remote.commit({"a": "1"})
    remote.git("tag", "--annotate", "--message=One", "v1")
    remote.git("branch", "old")
    second = remote.commit({"b": "2"})
    refs = {None: second, "trunk": second, "v1": first, "old": first, first[:8]: first}
    assert {ref: git.resolve(Git(remote.url, ref), with_logins=False) for ref in refs} == refs
    assert names(git.archive(Git(remote.url, None), first, with_logins=False)) == ["package", "package/a"]
    remote.git("branch", "--delete", "old")
    for gone in ("old", "master", "0" * 40):
        with pytest.raises(StepFailed, match="has no branch, tag or commit"):
            git.resolve(Git(remote.url, gone), with_logins=False)
    with pytest.raises(StepFailed, match="could not fetch"):
        git.resolve(Git(remote.url + "-gone", None), with_logins=False)


def test_only_the_registry_and_its_login_are_taken_from_npmrc(load, project, monkeypatch):
    lines = ["; mine", "registry = https://a.example/", "//a.example/:_authToken=${TOKEN}", "strict-ssl=false"]
    write_files(project.home, {".npmrc": "\ufeff" + "\r\n".join([*lines, "@x:registry=https://me:pw@b.example/"])})
    monkeypatch.setenv("TOKEN", "0123456789")
    workspace = load("", {".npmrc": "registry=https://agent.example/"}).workspace
    secret = "//a.example/:_authToken=0123456789\n@x:registry=https://me:pw@b.example/\n"
    assert read_npmrc(workspace) == Npmrc("@x:registry=https://b.example/\nregistry=https://a.example/\n", secret)
    assert read_npmrc(workspace).redact("sent 0123456789") == "sent ***"
    monkeypatch.setenv("npm_config_registry", "https://c.example/")
    assert read_npmrc(workspace).public == "@x:registry=https://b.example/\nregistry=https://c.example/\n"


def test_the_tag_follows_the_images_inputs_and_nothing_else(load, project):
    lock = read_lock(project.with_pi_locked().lock)

    def recipe(text="", base="sha256:1"):
        return Recipe(load(PI + text), lock, Base("base", base, pinned=False))

    assert recipe().tag == recipe("[box]\nmemory = '1g'\n[image]\nnetwork = 'host'").tag
    others = [recipe(), recipe(base="sha256:2"), recipe("[settings]\na = 1"), recipe("[image]\napt = ['jq']")]
    assert len({each.tag for each in others}) == 4
    context = recipe().context(Npmrc("", "//a/:_authToken=secret\n"), 30, has_node=True)
    assert not any(b"_authToken=secret" in content for content in context.values())
    assert json.loads(context["pibox/manifest.json"])["format"] == 1


def test_one_folder_of_a_monorepo_is_not_sent_to_npm_without_its_siblings(fake):
    files = {"package.json": {"workspaces": ["packages/*"]}, "packages/shared/package.json": {"name": "shared"}}
    files["packages/tool/package.json"] = {"name": "tool", "dependencies": {"shared": "*"}}
    fake.configure('[packages.tool]\nsource = "./packages/tool"\n', files)
    assert 'Set source = "." and path = "packages/tool"' in fake.json("lock", status=2)["error"]["message"]
    assert fake.engine.created == []


def test_a_folder_with_no_config_is_left_untouched_and_keeps_its_pi_when_it_gets_one(fake):
    second = fake.neighbour("second")
    for file in (*fake.root.iterdir(), *second.root.iterdir()):
        file.unlink()
    fake.engine.newest_version = "1.10.0"
    image = fake.json("up")["image"]
    fake.engine.newest_version = "1.11.0"
    assert "Locking" not in second.pibox("up").stderr and second.json("status")["image"] == image
    assert [*fake.root.iterdir(), *second.root.iterdir()] == []
    second.pibox("lock", "--update")
    fake.configure("", pi="").pibox("lock")
    assert json.loads(fake.lock.read_text())["pi"]["version"] == "1.10.0"
