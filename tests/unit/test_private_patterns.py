"""Which folders the patterns in box.private cover."""

import json

import pytest

from pibox.targets.box import mounts
from tests.support.project import run, write_files


def private(project, *entries):
    project.configure(f"[box]\nprivate = {json.dumps(entries)}\n").pibox("up")
    volumes = (each["Destination"] for each in project.box["Mounts"] if each.get("Name"))
    return sorted(path.removeprefix(f"{project.root}/") for path in volumes if path.startswith(f"{project.root}/"))


def test_a_pattern_covers_what_exists_and_what_a_manifest_leads_to(fake):
    names = ["package.json", "apps/a b/package.json", "apps/[id]/x/package.json", "old/node_modules/x/package.json"]
    write_files(fake.root, dict.fromkeys([*names, "apps/readme/a.md", ".cache/package.json", "lib/dist/a.js"], ""))
    assert private(fake, "**/node_modules") == [
        *("apps/[id]/x/node_modules", "apps/a b/node_modules", "node_modules", "old/node_modules")
    ]
    assert private(fake, "apps/*/node_modules", "l?b/dist") == ["apps/a b/node_modules", "lib/dist"]


def test_a_pattern_passes_over_what_cannot_be_private(fake):
    packages = {f"p/{name}/package.json": "" for name in ("plain", "tracked", "linked", "secret")}
    write_files(fake.root, packages | {"p/tracked/node_modules/a.js": ""})
    (fake.root / "p/linked/node_modules").symlink_to(fake.home)
    (fake.root / "p/again").symlink_to("plain")
    run("git", "init", fake.root)
    run("git", "add", "p/tracked", cwd=fake.root)
    fake.local('[box]\nhide = ["p/secret"]').configure('[box]\nprivate = ["p/*/node_modules"]').pibox("trust")
    assert private(fake, "p/*/node_modules") == ["p/plain/node_modules"]


def test_a_new_package_gets_its_folder_with_the_next_command(fake):
    write_files(fake.root, {"p/a/package.json": ""})
    assert private(fake, "p/*/node_modules") == ["p/a/node_modules"]
    first = fake.json("up")["container"]
    write_files(fake.root, {"p/a/index.js": ""})
    assert fake.json("up")["container"] == first and not any(each[0] == "api" for each in fake.machine.commands)
    write_files(fake.root, {"p/b/package.json": ""})
    assert fake.json("up")["container"] != first and (fake.root / "p/b/node_modules").is_dir()


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("apps/*", "must end in the name"),
        ("a**/b", "between slashes"),
        ("*/.git", "outside .git"),
        ("*/p", "limit of 2"),
    ],
)
def test_a_pattern_that_cannot_work_is_refused(fake, monkeypatch, entry, words):
    monkeypatch.setattr(mounts, "PRIVATE_LIMIT", 2)
    write_files(fake.root, {f"{name}/p/x": "" for name in "abc"})
    assert words in fake.configure(f'[box]\nprivate = ["{entry}"]').json("up", status=2)["error"]["message"]
