"""For each shape of a git source, vendoring gives pi the same modules as pi's own `pi install`."""

import json
import os
from datetime import UTC, datetime, timedelta

import pytest

from devtools.programs import from_npm
from pibox_entry.vendor import install as vendoring
from pibox_entry.vendor.resolve import resolve_all
from tests.support.packages import extension, library
from tests.support.project import run, write_files
from tests.support.servers import Repository

SCRIPT = r"""
export HOME=$PWD/home PI_TELEMETRY=0 PYTHONPATH=/opt/pibox/lib npm_config_userconfig=$PWD/npmrc
export NODE_EXTRA_CA_CERTS=$PWD/authority.pem
git config --global "url.file://$PWD/repository.insteadOf" https://example.test/owner/repository
ask() { PI_OFFLINE=1 pi --no-session "$@" -p nothing 2>&1 | sed -n 's/^found //p'; }
if [ "$1" = pi ]; then
    pi install git:example.test/owner/repository >&2
    ask
    exit
fi
mkdir inputs
git -C repository archive --prefix=source/ HEAD >inputs/it.tar
cp inputs/it.tar inputs/source.tar
cp requests.json fit.json inputs/
/opt/pibox/bin/entry vendor.resolve inputs | jq --argjson path "$2" '.it + {path: $path}' >inputs/pin.json
! jq -e .error inputs/pin.json >&2 || exit 1
python3 -BS -m pibox_entry.vendor install inputs "$PWD/it" >&2
ask --no-extensions -e "$PWD/it/$(echo "$2" | jq -r '. // ""')"
"""


def shows(*names):
    """An extension that prints what these imports are, as soon as pi loads it."""
    imports = "".join(f'import m{number} from "{name}";' for number, name in enumerate(names))
    values = ", ".join(f"m{number}" for number in range(len(names)))
    return extension(f'console.error("found", [{values}].join(" ")); process.exit(0);', imports)


def monorepo(workspaces=("packages/*",), spec="*", shared=None, **top):
    manifest = {"workspaces": workspaces, "pi": {"extensions": ["packages/tool/index.ts"]}, **top}
    needs = {"shared": spec, "left": "^1.0.0"}
    return {
        "package.json": manifest,
        "packages/tool/package.json": {"name": "tool", "pi": {"extensions": ["index.ts"]}, "dependencies": needs},
        "packages/tool/index.ts": shows("shared", "left"),
        "packages/shared/package.json": {"name": "shared", "version": "0.1.0", **(shared or {})},
        "packages/shared/index.js": 'module.exports = "sibling";',
    }


def single(*imports, **manifest):
    return {"package.json": {"pi": {"extensions": ["index.ts"]}, **manifest}, "index.ts": shows(*imports)}


NESTED = {"packages/shared/index.js": 'module.exports = "sibling-with-" + require("left");'}
ROOT_LOCK = {"package-lock.json": {"lockfileVersion": 3, "packages": {"node_modules/left": {"version": "1.0.0"}}}}
LOCAL = {f"lib/{name}": text for name, text in library("local", "3.0.0", dependencies={"left": "1.0.0"}).items()}
OVERRIDDEN = {"dependencies": {"uses-left": "*"}, "devDependencies": {"left": "1.0.0"}, "overrides": {"left": "$left"}}
# The files, the package's `path`, and what its imports must be.
SHAPES = {
    "a sibling as *": (monorepo(), None, "sibling 1.1.0"),
    "one package of it, and a root lock": (monorepo() | ROOT_LOCK, "packages/tool", "sibling 1.0.0"),
    "workspaces as an object, and two versions of one dependency": (
        monorepo({"packages": ["./packages/{tool,shared}/"]}, shared={"dependencies": {"left": "2.0.0"}}) | NESTED,
        "packages/tool",
        "sibling-with-2.0.0 1.1.0",
    ),
    "a folder as a dependency": (single("local", dependencies={"local": "file:lib"}) | LOCAL, None, "3.0.0"),
    "an alias": (single("other", dependencies={"other": "npm:left@2"}), None, "2.0.0"),
    "an override that refers to a devDependency": (single("uses-left", **OVERRIDDEN), None, "uses-1.0.0"),
}
# pi's own install fails for the first of these, and takes a stranger's package for the second.
BEYOND_PI = {"a workspace: spec": monorepo(spec="workspace:^"), "a range that the sibling misses": monorepo(spec="^9")}


@pytest.fixture
def install(kit, registry, tmp_path):
    for version in ("1.0.0", "1.1.0", "2.0.0"):
        registry.publish(library("left", version))
    registry.publish(library("shared", "9.0.0"))
    uses_left = library("uses-left", "1.0.0", dependencies={"left": "^1"})
    registry.publish(uses_left | {"index.js": 'module.exports = "uses-" + require("left");'})

    def install(files, path, by):
        if not (tmp_path / "repository").exists():
            Repository(tmp_path / "repository").commit(files)
        request = {"spec": None, "path": path, "tree": {}, "peek": False, "before": None}
        npmrc = f"registry={registry.url}\n{registry.url.removeprefix('https:')}:_authToken={registry.token}\n"
        inputs = {"requests.json": {"it": request}, "fit.json": {"programs": [], "writable": {}}}
        inputs["authority.pem"] = registry.authority.read_text()
        write_files(tmp_path, {"npmrc": npmrc, "home/.keep": "", **inputs})
        options = [f"--volume={tmp_path}:/work", "--workdir=/work", f"--user={os.getuid()}", "--entrypoint=sh"]
        command = ["docker", "run", "--rm", "--network=host", *options, kit.image, "-ec", SCRIPT, "sh"]
        done = run(*command, by, json.dumps(path), status=None)
        return done.stdout.strip() or done.stderr

    return install


@pytest.mark.parametrize(("files", "path", "imports"), SHAPES.values(), ids=SHAPES)
def test_vendoring_agrees_with_pi(install, registry, files, path, imports):
    assert install(files, path, by="pibox") == imports
    assert "shared" not in registry.requests
    assert install(files, path, by="pi") == imports


@pytest.mark.parametrize("files", BEYOND_PI.values(), ids=BEYOND_PI)
def test_a_sibling_is_never_looked_up_in_the_registry(install, registry, files):
    assert install(files, "packages/tool", by="pibox") == "sibling 1.1.0"
    assert "shared" not in registry.requests


def test_a_workspace_spec_without_workspaces_names_the_cause(install):
    said = install(monorepo(workspaces=[], spec="workspace:*"), "packages/tool", by="pibox")
    assert "no `workspaces` list in the source has that package" in said


def test_npm_12_runs_scripts_takes_a_git_dependency_and_knows_a_releases_age(registry, tmp_path, monkeypatch):
    node, folder = from_npm("12", "npm@12")
    registry.publish(library("built", "1.0.0", scripts={"install": "touch ran"}))
    (repository := Repository(tmp_path / "repository")).commit(library("far", "1.0.0"))
    registry.publish(library("it", "1.0.0", dependencies={"built": "1", "far": f"git+{repository.url}"}))
    registry.publish(library("it", "2.0.0"), days_ago=0)
    login = f"{registry.url.removeprefix('https:')}:_authToken={registry.token}"
    write_files(tmp_path, {"npmrc": f"registry={registry.url}\n{login}\ncafile={registry.authority}\n"})
    for name in (name for name in list(os.environ) if name.lower().startswith("npm_config")):
        monkeypatch.delenv(name)
    path = f"{folder}/node_modules/.bin:{node.parent}:{os.environ['PATH']}"
    for name, value in {"PATH": path, "HOME": tmp_path, "npm_config_userconfig": tmp_path / "npmrc"}.items():
        monkeypatch.setenv(name, str(value))
    assert run("npm", "--version").stdout.startswith("12.")

    before = (datetime.now(UTC) - timedelta(days=7)).isoformat()[:19] + "Z"
    request = {"spec": "it@latest", "path": None, "tree": {}, "peek": False, "before": before}
    peeks = {"new": request | {"peek": True}, "any": request | {"peek": True, "before": None}}
    write_files(tmp_path, {"requests.json": {"it": request, **peeks}})
    answers = resolve_all(tmp_path)
    assert (answers["it"].get("version"), answers["new"], answers["any"]) == ("1.0.0", {}, {"version": "2.0.0"})
    write_files(tmp_path, {"pin.json": answers["it"], "fit.json": {"programs": [], "writable": {}}, "scripts": ""})
    for step in (vendoring.install, vendoring.run_scripts):
        step(tmp_path, tmp_path / "it")
    assert (tmp_path / "it/node_modules/built/ran").exists() and (tmp_path / "it/node_modules/far/index.js").exists()
