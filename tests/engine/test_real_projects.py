"""`pibox init && pibox setup` gives a box in which a project's own tests pass, for a user other than root."""

import os
import sys
import tomllib

import pytest

from devtools.programs import from_conda
from pibox.system import conda
from tests.support import engines
from tests.support.project import PI, ROOT, docker, run, write_files
from tests.support.servers import free_port

PYTHON = {
    ".python-version": "3.12.1\n",
    "pyproject.toml": """
[project]
name = "shop"
version = "0.1.0"
requires-python = ">=3.12"
dependencies = ["pg8000"]

[dependency-groups]
dev = ["pytest"]
""",
    "test_shop.py": """
import os
import sys

import pg8000.native


def test_python_is_the_one_from_the_tools():
    assert sys.version_info[:2] == (3, 12) and sys.base_prefix == "/opt/pibox/tools/python"


def test_an_order_is_stored():
    database = pg8000.native.Connection("postgres", host="localhost", port=int(os.environ["PGPORT"]))
    database.run("CREATE TABLE orders (price int)")
    database.run("INSERT INTO orders VALUES (40), (2)")
    assert database.run("SELECT sum(price) FROM orders") == [[42]]
""",
}
DATABASE = """
[services.db]
run = "test -d /data/db || initdb -D /data/db -U postgres; exec postgres -D /data/db"
data = "/data"
ready = "pg_isready -h localhost"
"""
NODE = {
    ".nvmrc": "v22.11.0\n",
    ".devcontainer/devcontainer.json": """{
        // The tests need what this builds.
        "postCreateCommand": ["npm", "run", "build"],
        "mounts": ["source=/,target=/host,type=bind"],
    }""",
    "package.json": {
        "name": "timer",
        "scripts": {"build": "echo 'module.exports = require(\"ms\")' >built.js", "test": "node --test"},
        "dependencies": {"ms": "2.1.3"},
    },
    "timer.test.js": """
const assert = require("node:assert"), { test } = require("node:test");
test("a minute", () => assert.equal(require("./built.js")("1m"), 60000));
test("the project's Node", () => assert.match(process.version, /^v22\\./));
""",
}
GO = {
    "go.mod": "module example.com/address\n\ngo 1.22\n",
    "address.go": """package address

import "net" // which wants a C compiler, unless Go knows that there is none

func IsLocal(text string) bool { return net.ParseIP(text).IsLoopback() }
""",
    "address_test.go": """package address

import "testing"

func TestIsLocal(t *testing.T) {
	if !IsLocal("::1") || IsLocal("nowhere") {
		t.Fail()
	}
}
""",
}


@pytest.fixture(scope="module")
def program(folder):
    """pibox from a wheel, because another user may not be able to read the clone or its Python."""
    conda.install(folder / "python", f"{folder}/python", "python=3.12")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    run(
        from_conda("uv"),
        "pip",
        "install",
        "--system-certs",
        "--python",
        folder / "python/bin/python",
        *folder.glob("*.whl"),
    )
    return folder / "python/bin/pibox"


@pytest.fixture
def user(request, folder, program):
    assert os.getuid() == 0, "only root can act as another user"
    with engines.docker_28_and_a_uid_without_a_name(folder / request.node.name, program, None) as made:
        del made.env["PIBOX_TRUST"]
        made.env["PIBOX_BASE"] = os.environ["PIBOX_BASE"]
        made.env["XDG_CACHE_HOME"] = str(folder / "cache")  # so that conda-forge's index is fetched once
        run("install", "-d", "-o", made.ids[0], folder / "cache")
        made.tags = []
        yield made
    docker("rmi", *made.tags, status=None)


def init(user):
    """The tests' bridge leads nowhere, so the box installs its packages over the host's network."""
    write_files(user.home, {".config/pibox/pibox.toml": '[box]\nnetwork = "host"\n'})
    run("git", "init", user.root)
    user.take_files()
    answer = user.json("init")
    user.pibox("trust")
    return answer, tomllib.loads((user.root / "pibox.toml").read_text())


def set_up(user, more=""):
    with (user.root / "pibox.toml").open("a") as config:
        config.write(more + PI)  # the pi that the other tests have installed already
    answer = user.json("setup")
    user.tags.append(answer["image"]["tag"])
    assert {check["status"] for check in answer["checks"]} == {"pass"}
    assert user.pibox("exec", "--", "id", "-u").strip() == str(user.ids[0])


def test_a_python_project_with_postgresql(user, program):
    write_files(user.root, PYTHON | {".tool-versions": "postgres 17.2\n"})
    run(from_conda("uv"), "lock", "--system-certs", "--python", program.with_name("python"), cwd=user.root)
    assert init(user)[1]["tools"] == {"python": "3.12", "postgresql": "17", "uv": "*"}
    set_up(user, f'env.PGPORT = "{free_port()}"\n{DATABASE}')  # on the host's network, 5432 may be taken
    assert "2 passed" in user.pibox("exec", "--", "uv", "run", "--offline", "pytest")
    assert list((user.root / ".venv").iterdir()) == []


def test_a_node_project(user):
    write_files(user.root, NODE)
    run("npm", "install", "--package-lock-only", "--omit-lockfile-registry-resolved", cwd=user.root)
    answer, config = init(user)
    assert config["box"]["on_create"] == ["npm ci", "npm run build"]
    assert [each["part"] for each in answer["unused"]] == ["mounts"]
    set_up(user)
    assert "pass 2" in user.pibox("exec", "--", "npm", "test")
    assert list((user.root / "node_modules").iterdir()) == []


def test_a_go_project(user):
    write_files(user.root, GO)
    assert init(user)[1] == {"tools": {"go": ">=1.22"}}
    set_up(user)
    assert "--- PASS: TestIsLocal" in user.pibox("exec", "--", "go", "test", "-v", "./...")
