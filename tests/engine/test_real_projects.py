"""`pibox init && pibox setup` gives a box in which a project's own tests pass, for a user other than root."""

import json
import re

import pytest

from devtools.programs import from_conda
from tests.support.newcomer import changes, init, set_up
from tests.support.project import docker, findings, run, write_files
from tests.support.servers import free_port
from tests.support.services import postgres_in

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


@pytest.fixture
def user(newcomer):
    return newcomer


def test_a_python_project_with_postgresql(user, wheel_pibox):
    write_files(user.root, PYTHON | {".tool-versions": "postgres 17.2\n"})
    run(from_conda("uv"), "lock", "--system-certs", "--python", wheel_pibox.with_name("python"), cwd=user.root)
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


@pytest.mark.release
def test_a_go_project(user):
    write_files(user.root, GO)
    assert init(user)[1] == {"tools": {"go": ">=1.22"}}
    set_up(user)
    assert "--- PASS: TestIsLocal" in user.pibox("exec", "--", "go", "test", "-v", "./...")


WORKSPACE = {
    "packages/clock/package.json": {"name": "clock", "version": "1.0.0", "dependencies": {"ms": "2.1.3"}},
    "packages/clock/clock.test.js": 'require("node:assert").equal(require("ms")("1m"), 60000);',
    "packages/bare/package.json": {"name": "bare", "version": "1.0.0"},
}
NPX = ["npx", "--yes"]
YARN_4 = [*NPX, "--package=@yarnpkg/cli-dist@4.9.1", "yarn", "install", "--mode=update-lockfile"]


@pytest.mark.parametrize(
    ("manager", "files", "locking"),
    [
        (
            "pnpm@10.18.3",
            {"pnpm-workspace.yaml": "packages: [packages/*]"},
            [*NPX, "pnpm@10.18.3", "i", "--lockfile-only"],
        ),
        pytest.param("yarn@1.22.22", {}, [*NPX, "yarn@1.22.22", "install"], marks=pytest.mark.release),
        ("yarn@4.9.1", {".yarnrc.yml": "nodeLinker: node-modules\n"}, YARN_4),
        pytest.param("yarn@4.9.1", {".gitignore": ".pnp.*\n"}, YARN_4, marks=pytest.mark.release),
        pytest.param("bun@1.3.11", {}, ["bun", "install", "--lockfile-only"], marks=pytest.mark.release),
    ],
    ids=["pnpm", "yarn1", "yarn4", "plug-and-play", "bun"],
)
def test_a_workspace_is_installed_by_its_own_manager_and_leaves_nothing_on_the_disk(user, manager, files, locking):
    name, version = manager.split("@")
    top = {"private": True, "packageManager": manager, "workspaces": ["packages/*"], "dependencies": {"ms": "2.0.0"}}
    top["scripts"] = {"test": "node --test packages/clock/clock.test.js"}
    write_files(user.root, WORKSPACE | files | {"package.json": top})
    program = from_conda("bun") if name == "bun" else locking[0]
    run(program, *locking[1:], cwd=user.root, env=user.project.env)
    run("sh", "-c", "rm -rf .yarn node_modules packages/*/node_modules", cwd=user.root)
    assert (answer := init(user)[0])["unused"] == []
    set_up(user)
    assert "pass 1" in user.pibox("exec", "--", "sh", "-c", *answer["tests"]) and changes(user) == set()
    assert name == "bun" or user.pibox("exec", "--", name, "--version").startswith(version)
    ignored = ["find", ".", "-name", ".git", "-prune", "-o", "-type", "f", "-path", "*/node_modules/*", "-print"]
    assert user.run(*ignored) == ""


PIP_PROJECT = {
    "requirements.txt": "pg8000\n",
    "requirements-dev.txt": "-r requirements.txt\npytest\n",
    "test_shop.py": """import pg8000.native

def test_the_database_has_its_compose_name_and_its_published_port():
    for host, port in (("shop_db", INNER), ("localhost", OUTER)):
        assert pg8000.native.Connection("postgres", host=host, port=port).run("SELECT 42") == [[42]]
""",
    "compose.yaml": """services:
  shop_db:
    image: IMAGE
    environment: {POSTGRES_PASSWORD: dev, PGPORT: INNER}
    ports: ["OUTER:INNER"]
    healthcheck: {test: pg_isready -U postgres}
""",
    ".python-version": "3.12",
    ".gitignore": "__pycache__\n",
}


def test_a_pip_project_with_a_database_in_compose(user, image_registry):
    words = {"INNER": str(free_port()), "OUTER": str(free_port()), "IMAGE": postgres_in(image_registry)}
    write_files(
        user.root, {n: re.sub("|".join(words), lambda found: words[found[0]], t) for n, t in PIP_PROJECT.items()}
    )
    assert init(user)[0]["unused"] == []
    set_up(user)
    assert "1 passed" in user.pibox("exec", "--", ".venv/bin/pytest") and changes(user) == set()
    pin = json.loads((user.root / "pibox.lock").read_text())["services"]["shop_db"]
    running = docker("inspect", "--format={{.Config.Image}}", f"{user.project.container}-service-shop_db")
    assert running == f"{words['IMAGE']}@{pin['digest']}"


POETRY = {
    "pyproject.toml": """[tool.poetry]
name = "shop"
version = "1"
dependencies = { python = "^3.12", six = "*" }
group.dev.dependencies = { pytest = "*" }
""",
    ".python-version": "3.12",
    "shop/__init__.py": "import six",
    "tests/test_shop.py": "def test_it_is_installed():\n    import shop\n    assert shop.six.PY3",
    ".gitignore": "__pycache__\n",
}
GEM = {
    "gem/Gemfile": 'gem "answer", path: "answer"',
    "gem/answer/answer.gemspec": """Gem::Specification.new("answer", "1") do |gem|
  gem.summary, gem.authors, gem.files, gem.extensions = "It is in C", ["Test"], Dir["ext/*"], ["ext/extconf.rb"]
end""",
    "gem/answer/ext/extconf.rb": 'require "mkmf"\ncreate_makefile("answer")',
    "gem/answer/ext/answer.c": """#include <ruby.h>
void Init_answer(void) { rb_define_global_const("IT", INT2FIX(42)); }""",
}
BUILD_A_GEM = "cd gem/answer && gem build -o /tmp/a.gem && gem install --local /tmp/a.gem && ruby -ranswer -e 'p IT'"
MAVEN = {"java/pom.xml": "<project><properties><java.version>17</java.version></properties></project>"}


@pytest.mark.release
def test_poetry_ruby_and_maven_in_one_repository(user):
    """No registry of Ruby's or Java's is within reach of the tests, so those have no dependencies."""
    write_files(user.root, POETRY | GEM | MAVEN)
    run(from_conda("poetry"), "lock", cwd=user.root, env=user.project.env | {"POETRY_VIRTUALENVS_CREATE": "false"})
    assert init(user)[0]["unused"] == []
    set_up(user)
    assert "1 passed" in user.pibox("exec", "--", "poetry", "run", "pytest")
    assert user.pibox("exec", "--", "sh", "-c", BUILD_A_GEM).endswith("42\n")
    assert "Java version: 17." in user.pibox("exec", "--", "mvn", "--version")
    assert changes(user) == {"gem/Gemfile.lock"}


BROWSER = {
    "package.json": {"devDependencies": {"@playwright/test": "1.50.1", "puppeteer": "24"}},
    "page.spec.js": """
const { test, expect } = require("@playwright/test"), PAGE = "<button onclick='this.append(6 * 7)'></button>";
test("Playwright", async ({ page }) => {
  await page.setContent(PAGE);
  await page.click("button");
  await expect(page.locator("button")).toHaveText("42");
});
test("Puppeteer", async () => {
  const browser = await require("puppeteer").launch();
  expect(await (await browser.newPage()).evaluate("6 * 7")).toBe(42);
  await browser.close();
});
""",
}


def test_playwright_and_puppeteer_have_a_browser_and_verify_notices_a_broken_one(user):
    write_files(user.root, BROWSER)
    init(user)
    set_up(user)
    assert "2 passed" in user.pibox("exec", "--", "npx", "playwright", "test", "--output=/tmp/results")
    assert "<p>42" in user.pibox("exec", "--", "chromium", "--dump-dom", "data:text/html,<p>42"), "it needs no display"
    assert ("tools.browser", "chromium") in findings(user.json("verify"), "pass")
    docker("exec", user.project.container, "rm", "/etc/chromium.d/pibox")
    assert "does not load a page" in findings(user.json("verify", status=1), "fail")["tools.browser", "chromium"]
