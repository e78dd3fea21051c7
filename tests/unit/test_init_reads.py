"""`init` reads the project's own files."""

import json
import os
import tomllib

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.project import run, write_files

DEVCONTAINER = ".devcontainer/devcontainer.json"
NPM = {"package.json": {"name": "a"}, "package-lock.json": {"lockfileVersion": 3, "packages": {"": {}}}}


def uv(required=">=3.11", lock="", manifest=""):
    return {
        "pyproject.toml": f'[project]\nname = "a"\nrequires-python = "{required}"\n{manifest}',
        "uv.lock": f'version = 1\nrequires-python = "{required}"\n{lock}',
    }


def locked(name, *tags, needs=""):
    wheels = ", ".join(f'{{ url = "https://example.com/{name}-1-{tag}.whl" }}' for tag in tags)
    return f'[[package]]\nname = "{name}"\ndependencies = [{needs}]\nwheels = [{wheels}]\n'


def built_for(*minors):
    return [f"cp3{minor}-cp3{minor}-manylinux_2_28_x86_64" for minor in minors]


@pytest.mark.parametrize(
    ("files", "tools"),
    [
        ({".python-version": "3.12.4\n"}, {"python": "3.12"}),
        ({".python-version": "\ufeff# pinned\r\ncpython@3.10\r\n"}, {"python": "3.10"}),
        ({".nvmrc": "v20.11.1 # for the CI\n"}, {"nodejs": "20"}),
        ({".nvmrc": "lts/Iron"}, {"nodejs": "20"}),
        ({".nvmrc": "lts/*\n"}, {"nodejs": "24"}),
        ({".node-version": "node\n"}, {"nodejs": "*"}),
        ({"go.mod": "module a\n\ngo 1.22 // at least\n\nrequire (\n\tgo.uber.org/zap v1.2.3\n)\n"}, {"go": ">=1.22"}),
        ({"go.mod": "module a\ngo 1.21rc2\ntoolchain go1.23.4\n"}, {"go": ">=1.23.4"}),
        ({"go.mod": "module a\ngo 1.22\ntoolchain default\n", "go.work": "go 1.24.0\n"}, {"go": ">=1.24.0"}),
        ({"go.mod": "module a\n"}, {"go": "*"}),
        ({"rust-toolchain.toml": '[toolchain]\nchannel = "1.80.1"\ncomponents = ["clippy"]'}, {"rust": "1.80"}),
        ({"rust-toolchain": "stable\n"}, {"rust": "*"}),
        (
            {".tool-versions": "golang 1.25.1\n\n# db\npostgres\t16.3\njava temurin-21.0.2+13.0.LTS\n"},
            {"go": "1.25", "postgresql": "16", "openjdk": "21"},
        ),
        (
            {"mise.toml": '[tools]\nnode = 22\nuv = "latest"\ngo = { version = "prefix:1.24" }\n"conda:a.b" = ["2"]'},
            {"nodejs": "22", "uv": "*", "go": "1.24", "a.b": "2"},
        ),
        ({".config/mise/config.toml": '[tools]\npython = "3.13"'}, {"python": "3.13"}),
        ({"pyproject.toml": '[project]\nrequires-python = "<3.14, >= 3.11"'}, {"python": ">=3.11,<3.14"}),
        (uv("==3.12.*", manifest='[tool.uv]\nrequired-version = ">=0.8"'), {"python": "==3.12.*", "uv": ">=0.8"}),
        (NPM, None),
        (NPM | {"package.json": {"engines": {"node": ">=18"}}}, None),
        (NPM | {"package.json": {"engines": {"node": "^18.17 || ^20.3"}}}, {"nodejs": "20"}),
        (NPM | {"package.json": {"engines": {"node": "22.11.0"}}}, {"nodejs": "22"}),
        ({".nvmrc": "22.1.0", ".tool-versions": "nodejs 22.4.0"}, {"nodejs": "22"}),
    ],
)
def test_each_file_gives_its_tools(init, files, tools):
    config, unused = init(files)
    assert (config.get("tools"), unused) == (tools, {})


@pytest.mark.parametrize(
    ("files", "part", "reason"),
    [
        ({".python-version": "pypy3.10-7.3.12"}, "pypy3.10-7.3.12", "not a plain release"),
        ({".python-version": "3.13t"}, "3.13t", "not a plain release"),
        ({".python-version": "\n"}, "", "names no version"),
        ({".nvmrc": "20\n22\n"}, "20 22", "one version"),
        ({".tool-versions": "nodejs system"}, "nodejs system", "not a plain release"),
        ({".tool-versions": "nodejs"}, "nodejs", "no version"),
        ({".tool-versions": "frobnicate 1.0"}, "frobnicate 1.0", "does not know its name"),
        ({"mise.toml": "[tools]\npython = 3.10"}, "python 3.1", "in quotes"),
        ({"mise.toml": '[tools]\n"conda:A B" = "1"'}, 'tools."A B"', "conda-forge package's name"),
        ({"mise.toml": 'tools = ["node"]'}, "tools", "must be a table"),
        ({"mise.toml": '[tasks.a]\nrun = "make"'}, "tasks", "only [tools] and [env]"),
        ({"mise.toml": '[env]\n_.file = ".env"'}, "env._", "Only mise"),
        ({"rust-toolchain.toml": '[toolchain]\nchannel = "nightly"'}, "channel nightly", "not a plain release"),
        ({"package-lock.json": "{}"}, "", "without a package.json"),
        ({"uv.lock": "version = 1"}, "", "without a pyproject.toml"),
        ({"pyproject.toml": '[project]\nrequires-python = "^3.11"'}, "requires-python", "not a range"),
        ({"pyproject.toml": f'[project]\nrequires-python = ">={"9" * 5000}"'}, "requires-python", "200 characters"),
        ({"yarn.lock": ""}, "", "without a package.json"),
        ({"docs/package-lock.json": "{}"}, "", "side project"),
        ({"mix.exs": ""}, "", "Add elixir to [tools]"),
        ({"Shop.csproj": ""}, "", "Add dotnet to [tools]"),
    ],
)
def test_what_cannot_be_used_is_listed_and_not_guessed(init, files, part, reason):
    config, unused = init(files)
    assert config == {} and reason in unused.pop(f"{next(iter(files))}: {part}") and unused == {}


def test_the_stronger_file_wins_and_the_others_are_listed(init):
    features = {"features": {"ghcr.io/devcontainers/features/python:1": {"version": "3.10"}}}
    files = {"mise.toml": '[tools]\npython = "3.13"', ".tool-versions": "python 3.12.1", ".python-version": "3.11"}
    config, unused = init(files | {DEVCONTAINER: features})
    assert config == {"tools": {"python": "3.13"}}
    losers = [".tool-versions: python 3.12", ".python-version: python 3.11", f"{DEVCONTAINER}: python 3.10"]
    assert unused == dict.fromkeys(losers, "mise.toml names 3.13, and wins.")


def test_a_version_that_the_project_would_refuse_loses(init):
    files = {".tool-versions": "python 3.10.1\ngolang 1.21", ".python-version": "3.12", "go.mod": "go 1.23.2"}
    config, unused = init(files | uv(">=3.12.4"))
    assert config["tools"] == {"python": "3.12", "go": ">=1.23.2", "uv": "*"}
    assert unused == {
        ".tool-versions: python 3.10": "pyproject.toml requires >=3.12.4.",
        ".tool-versions: go 1.21": "go.mod requires >=1.23.2.",
    }


def test_a_uv_project_installs_with_the_python_of_the_box(init, project):
    extras = '[project.optional-dependencies]\ntest = ["pytest"]\ngpu = ["torch"]'
    config, _ = init(uv(lock='[manifest]\nmembers = ["a", "b"]', manifest=extras) | {".python-version": "3.12.4"})
    assert config["box"] == {
        "private": [".venv"],
        "on_create": ["uv sync --frozen --all-packages --extra test"],
        "env": {"UV_LINK_MODE": "copy", "UV_PYTHON": "python3"},
    }
    assert 'python = "3.12"  # from .python-version\n' in (project.root / "pibox.toml").read_text()


def test_a_python_too_new_for_the_locked_wheels_is_left_out(init):
    lock = locked("a", needs='{ name = "backport", marker = "python_full_version < \'3.10\'" }, { name = "slow" }')
    lock += locked("backport", *built_for(9)) + locked("slow", *built_for(9)) + locked("slow", *built_for(10, 11, 12))
    lock += locked("quick", *built_for(12, 13)) + locked("either", *built_for(10), "py3-none-any")
    assert init(uv(">=3.9", lock))[0]["tools"]["python"] == ">=3.9,<3.13"


def test_an_npm_workspace_with_packages_of_its_own_gets_a_private_folder(init):
    places = ["", "node_modules/a/node_modules/b", "apps/web", "apps/web/node_modules/c", "../out/node_modules/d"]
    config, _ = init(NPM | {"package-lock.json": {"packages": {place: {} for place in places}}})
    assert config == {"box": {"private": ["node_modules", "apps/web/node_modules"], "on_create": ["npm ci"]}}


def test_no_install_is_written_for_a_folder_that_cannot_be_private(init, project):
    write_files(project.root, NPM | {"node_modules/patched/index.js": ""})
    run("git", "init", project.root)
    run("git", "add", "node_modules", cwd=project.root)
    (project.root / ".venv").symlink_to(project.home)
    config, unused = init(uv())
    assert set(config["box"]) == {"env"}
    assert "git tracks node_modules/patched/index.js" in unused["package-lock.json: "]
    assert ".venv is a link" in unused["uv.lock: "]


@pytest.mark.parametrize("place", [DEVCONTAINER, ".devcontainer.json", ".devcontainer/api/devcontainer.json"])
def test_a_devcontainer_with_comments_gives_its_settings(init, place):
    text = r"""// See https://example.com
    {
        "name": "a", /* the image: */ "image": "example.com/devcontainers/javascript-node:1-22-bookworm",
        "features": {"example.com/features/go:1": {"version": "1.24"}, "example.com/features/github-cli:1": {},},
        "forwardPorts": [3000, "localhost:9229", 3000.0,],
        "appPort": "8081:8080",
        "containerEnv": {"DOCS": "http://localhost//a /* \"b\" */", "MODE": "a", "A\u0042": "1\n2"},
        "remoteEnv": {"MODE": "b \ud83d\ude00 \u001b[0m\u007f"},
        "runArgs": ["--shm-size", "2g"],
        "postCreateCommand": {"first": "npm install && make", "b": ["echo", "a b;", "${containerWorkspaceFolder}/c"]},
        "onCreateCommand": "sh ${containerWorkspaceFolder}/prepare.sh",
    }"""
    config, unused = init(NPM | {place: text, ".devcontainer/z/devcontainer.json": "not read"})
    assert config == {
        "tools": {"go": "1.24", "gh": "*", "nodejs": "22"},
        "image": {"base": "example.com/devcontainers/javascript-node:1-22-bookworm"},
        "box": {
            "private": ["node_modules"],
            "on_create": ["sh ${PWD}/prepare.sh", "npm install && make", """echo 'a b;' "$PWD"/c"""],
            "ports": [3000, 9229, "8081:8080"],
            "shm": "2g",
            "env": {"DOCS": 'http://localhost//a /* "b" */', "MODE": "b 😀 \x1b[0m\x7f", "AB": "1\n2"},
        },
    }
    assert list(unused) == [".devcontainer/z/devcontainer.json: "]


@pytest.mark.parametrize(
    ("content", "image"),
    [
        ({"build": {"dockerfile": "Dockerfile"}}, {"context": ".devcontainer"}),
        ({"build": {"dockerfile": "Dockerfile", "context": "..", "target": "dev"}}, {"target": "dev"}),
        ({"dockerFile": "./Dockerfile", "context": "${localWorkspaceFolder}"}, {}),
    ],
)
def test_a_dockerfile_is_found_from_the_devcontainers_folder(init, content, image):
    config, unused = init({DEVCONTAINER: content, ".devcontainer/Dockerfile": "ARG\nFROM alpine\nFROM debian AS dev"})
    assert (config, unused) == ({"image": {"dockerfile": ".devcontainer/Dockerfile", **image}}, {})


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ({"mounts": ["source=/,target=/host,type=bind"]}, "box.mounts"),
        ({"privileged": True}, "never gets more privileges"),
        ({"runArgs": ["-eKEY=hunter2"]}, "cannot pass options"),
        ({"runArgs": ["--network=host"]}, "cannot pass options"),
        ({"containerEnv": {"A": "${localEnv:AWS_SECRET}"}}, "box.pass_env"),
        ({"containerEnv": {"API_TOKEN": "hunter2"}}, "looks like a secret"),
        ({"containerEnv": {"HOME": "/a"}}, "set by pibox itself"),
        ({"postCreateCommand": "\ud800"}, "stands for no character"),
        ({"remoteEnv": {"PATH": "${containerEnv:PATH}:/a"}}, "image.path"),
        ({"initializeCommand": "touch ran"}, "on your machine"),
        ({"postCreateCommand": "make && sudo make install"}, "needs root"),
        ({"postCreateCommand": "echo ${localEnv:KEY}"}, "variable of your machine"),
        ({"postCreateCommand": "cd a && ls ${containerWorkspaceFolder}"}, "Only a dev container has"),
        ({"postCreateCommand": "cd /workspaces/a"}, "folder of the dev container"),
        ({"postCreateCommand": 1}, "text in quotes"),
        ({"forwardPorts": ["db:5432"]}, "another container"),
        ({"forwardPorts": [80]}, '"8080:80"'),
        ({"forwardPorts": [70000]}, "TCP port"),
        ({"postCreateCommand": "docker compose up"}, "box.docker = true"),
        ({"remoteEnv": {"GIT_EDITOR": "code --wait"}}, "an editor that the box does not have"),
        ({"features": {"./python": {}}}, "runs no feature's script"),
        ({"features": ["a"]}, "must be a table"),
        ({"image": "alpine:3"}, "Debian or Ubuntu"),
        ({"image": "a b"}, "must be an image name"),
        ({"build": {"dockerfile": "Alpine"}}, "Debian or Ubuntu"),
        ({"build": {"dockerfile": "Gone"}}, "There is no file"),
        ({"build": {"dockerfile": "Alpine", "context": "../.."}}, "out of the project"),
        ({"dockerComposeFile": "compose.yml"}, "There is no file"),
        ({"a\napproved   b\x1b[2J": 1}, "no such setting"),
    ],
)
def test_a_part_of_a_devcontainer_that_a_box_must_not_or_cannot_have_is_listed(project, content, reason):
    write_files(project.root, {DEVCONTAINER: content, ".devcontainer/Alpine": "FROM node:22-alpine"})
    said = project.pibox("init").stdout
    heading, line = said.partition("\n\n")[0].splitlines()
    assert heading == DEVCONTAINER and line.split()[0] == "unused" and reason in line and "hunter2" not in said
    assert tomllib.loads((project.root / "pibox.toml").read_text()) == {}


def test_the_projects_files_get_nothing_approved_and_nothing_run(project):
    write_files(project.root, {DEVCONTAINER: {"forwardPorts": [3000], "postCreateCommand": "touch ran"}})
    answer = project.json("init", "--preset", "delegation")
    assert answer["needs_approval"] == ["box.ports"] and "ports" not in str(answer["approved"])
    assert {"key": "box.ports", "value": 3000, "file": DEVCONTAINER} in answer["detected"] and answer["packages"]
    assert "box.ports = [3000]" in project.json("setup", status=2)["error"]["message"]
    assert project.json("trust")["changes"] == ["+ box.ports = [3000]"]
    assert not (project.root / "ran").exists()


def test_under_a_personal_seal_the_projects_base_needs_approval_too(project):
    write_files(project.home, {".config/pibox/pibox.toml": "[seal]"})
    project.pibox("trust")
    write_files(project.root, {DEVCONTAINER: {"image": "example.com/theirs"}})
    assert project.json("init")["needs_approval"] == ["image.base"]
    assert project.json("trust")["changes"] == ['+ image.base = "example.com/theirs"']


def test_the_users_own_config_is_respected(project):
    own = '[box]\nhost_ports = [5432]\nhide = [".nvmrc"]\non_create = ["true"]'
    write_files(project.home, {".config/pibox/pibox.toml": own})
    write_files(project.root, NPM | {DEVCONTAINER: {"forwardPorts": [5432]}, ".nvmrc": "hunter2"})
    write_files(project.root, {"pibox.local.toml": '[box]\nprivate = ["build"]'})
    said = project.pibox("init").stdout
    assert "has the port 5432 twice" in said and "hidden by box.hide" in said and "hunter2" not in said
    assert "pibox.local.toml sets box.private too" in said
    assert {each["key"]: each["value"] for each in project.json("config")["values"]}["box.on_create"] == [
        "true",
        "npm ci",
    ]


def test_only_plain_files_inside_the_project_are_read(init, project):
    write_files(project.home, {"secret": "3.9", "out/devcontainer.json": {"image": "theirs"}})
    (project.root / ".python-version").symlink_to(project.home / "secret")
    (project.root / ".devcontainer").symlink_to(project.home / "out")
    (project.root / ".nvmrc").symlink_to("versions/node")
    (project.root / "mise.toml").symlink_to("mise.toml")
    os.mkfifo(project.root / "go.mod")
    config, unused = init({"versions/node": "22"})
    assert config == {"tools": {"nodejs": "22"}}
    assert {name: "out of the project" in reason for name, reason in unused.items()} == {
        ".python-version: ": True,
        f"{DEVCONTAINER}: ": True,
        "go.mod: ": False,
        "mise.toml: ": False,
    }


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (DEVCONTAINER, '/* a\nb */ {\n  "image": "a"\n  "name": "b"\n}', "devcontainer.json:4: not valid JSON"),
        (DEVCONTAINER, '{\r\n"a": [1,\r\n', "devcontainer.json:3: not valid JSON"),
        (DEVCONTAINER, "", "devcontainer.json:1: the file is empty"),
        (DEVCONTAINER, "[]", "devcontainer.json:1: must hold one object"),
        (DEVCONTAINER, b'{\n"name": "caf\xe9"}', "devcontainer.json:2: not UTF-8"),
        (DEVCONTAINER, "[" * 5000, "nested too deeply"),
        (DEVCONTAINER, " " * 70_000, "over the limit of 64 KiB"),
        (DEVCONTAINER, json.dumps({"forwardPorts": [*range(2000, 2600)]}), "over the limit of 500 settings"),
        ("package.json", '{\n"a": 1,\n<<<<<<< HEAD', "package.json:3: not valid JSON"),
        ("compose.yaml", "services:\n  db:\n\timage: redis\n", "compose.yaml:3: not valid YAML"),
        ("compose.yaml", "a: &a [1, *a]", "nested too deeply"),
        ("compose.yaml", "k0: &k0 1\n" + "".join(f"k{n + 1}: &k{n + 1} [*k{n}, *k{n}]\n" for n in range(40)), "limit"),
        ("compose.yaml", "- db", "compose.yaml:1: must hold names"),
        ("pom.xml", "<project>\n<a>\n</project>", "pom.xml:3: not valid XML"),
        ("requirements.txt", "a==1\n<<<<<<< HEAD\n", "requirements.txt:2: not a requirement"),
        ("requirements.txt", "a==1".encode("utf-16"), "requirements.txt:1: not UTF-8"),
        ("poetry.lock", "[[package]]\nname = \n", "line 2"),
        ("mise.toml", "[tools]\nnode = \n", "line 2"),
        ("mise.toml", f"[tools]\nnode = 0x{'9' * 5000}", "a number in it is too long"),
        (".nvmrc", "22".encode("utf-16"), ".nvmrc:1: not UTF-8"),
        (".tool-versions", "#" * 2**21, "over the limit of 1 MiB"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_file_that_cannot_be_read_gives_its_line_and_nothing_is_written(project, name, content, message):
    write_files(project.root, {name: content})
    error = project.json("init", status=2)["error"]
    assert message in error["message"] and "pibox init --empty" in error["hint"]
    assert not (project.root / "pibox.toml").exists()


@pytest.mark.parametrize("flag", ["--empty", "--personal"])
def test_a_flag_keeps_the_project_unread(project, flag):
    write_files(project.root, NPM | {DEVCONTAINER: "broken"})
    (file,) = project.json("init", flag)["files"]
    with open(file, "rb") as written:
        assert tomllib.load(written) == {}


WORDS = st.sampled_from(
    ["version", "dockerfile", "context", "target", "node", "python", "..", "22", "a/node_modules/b"]
)
TEXT = WORDS | st.text(st.characters(), max_size=6)
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=4,
)
KEYS = ["image", "build", "features", "forwardPorts", "appPort", "containerEnv", "runArgs", "postCreateCommand", "x"]


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(ANYTHING)
def test_any_value_in_any_place_gives_a_config_that_loads(init, project, value):
    (project.root / "pibox.toml").unlink(missing_ok=True)
    files = {"package.json": {"engines": {"node": value}}, "package-lock.json": {"packages": value}}
    config, unused = init(files | {DEVCONTAINER: dict.fromkeys(KEYS, value)})
    assert set(config) <= {"tools", "image", "box"}
    assert set(config.get("box", {})) <= {"private", "on_create", "ports", "env", "docker"}
    assert all(f"{part} {reason}".isprintable() for part, reason in unused.items())


KEY = "sk-ant-api03-" + "a1" * 20


def test_ignored_files_that_hold_a_key_are_hidden(fake):
    hidden = {
        ".env": "DEBUG=1\r\nexport API_TOKEN = 'hunter2'\r\n",
        "web/.env.local": "DATABASE_URL=postgres://me:hunter2@db.example.com/app".encode("utf-16"),
        "secrets/my key.json": {"private_key": "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBg"},
        "notes.log": f"curl -H 'x-api-key: {KEY}'",
    }
    others = {".env.test": "DEBUG=1\nAPI_KEY=\n# TOKEN=x\nSECRET=${OTHER}", "secrets/a.py": "token = read()"}
    others |= {"node_modules/x/.env": "TOKEN=1", "not-ignored.txt": KEY, ".nvmrc": "24", "odd*.log": KEY}
    (fake.root / "pibox.toml").unlink()
    fake.lock.unlink()
    write_files(fake.root, {**hidden, **others, ".gitignore": ".env*\n*.log\nsecrets/\nnode_modules\n"})
    run("git", "init", "--quiet", fake.root)
    answer = fake.json("init")
    assert sorted(tomllib.loads((fake.root / "pibox.toml").read_text())["box"]["hide"]) == sorted(hidden)
    assert "hidden from the box" in answer["notes"][-1] and "hunter2" not in str(answer)
    assert [each["file"] for each in answer["unused"]] == ["odd*.log"]
    assert answer["needs_approval"] == [] == fake.json("status")["unapproved"] == fake.json("trust")["changes"]


def test_hiding_a_file_approves_nothing_else_that_the_projects_files_ask_for(project):
    write_files(project.root, {".env": "TOKEN=1", ".gitignore": ".env", DEVCONTAINER: {"forwardPorts": [3000]}})
    run("git", "init", "--quiet", project.root)
    assert project.json("init")["needs_approval"] == ["box.ports"]
    assert project.json("trust")["changes"] == ["+ box.ports = [3000]"]
