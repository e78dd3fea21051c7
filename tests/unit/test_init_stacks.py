"""What `init` writes for each package manager, and for a Compose file."""

import pytest

from tests.support.project import run, write_files

PNPM = "pnpm install --frozen-lockfile --config.confirmModulesPurge=false"
VENV, PIP = "python3 -m venv .venv", ".venv/bin/pip install"
POETRY = '[tool.poetry]\nname = "my-app"\n[tool.poetry.dependencies]\npython = "^3.10"\n'
BUILT = '[build-system]\nrequires = ["hatchling"]\n[project]\nname = "a"\n'
MODERN_YARN = {"package.json": {}, "yarn.lock": "__metadata:\n  version: 8\n"}
WORKFLOW = ".github/workflows/ci.yml"
COMPILER = ["build-essential"]
TO_POSTGRES = {"PGHOST": "localhost", "PGUSER": "postgres"}


def tracked(project, files):
    write_files(project.root, files)
    run("git", "init", project.root)
    run("git", "add", "--all", cwd=project.root)


@pytest.mark.parametrize(
    ("files", "tools", "private", "commands"),
    [
        (
            {
                "package.json": {"packageManager": "pnpm@10.4.1+sha512.abc"},
                "pnpm-lock.yaml": "lockfileVersion: '9.0'",
                "pnpm-workspace.yaml": "packages:\n  - ./apps/*\n  - 'libs/**'\n  - '!**/test/**'\n  - gone",
            },
            {},
            ["node_modules", "apps/*/node_modules", "libs/**/node_modules"],
            ["corepack enable pnpm", PNPM],
        ),
        ({"package.json": {}, "pnpm-lock.yaml": "lockfileVersion: '6.0'"}, {"pnpm": "8"}, ["node_modules"], [PNPM]),
        (
            {"package.json": {"workspaces": {"packages": ["web"]}}, "web/package.json": {}, "yarn.lock": "# v1"},
            {"yarn": "1"},
            ["node_modules", "web/node_modules"],
            ["yarn install --frozen-lockfile"],
        ),
        (MODERN_YARN, {"yarn": "4"}, [".yarn/cache", ".yarn/unplugged"], ["yarn install --immutable"]),
        ({"package.json": {}, "bun.lockb": b"\xff"}, {"bun": "*"}, ["node_modules"], ["bun install --frozen-lockfile"]),
        ({"package.json": {"devDependencies": {"a": "1"}}}, {}, ["node_modules"], ["npm install --no-package-lock"]),
        (
            {
                "requirements.txt": "# with Python 3.11\r\na==1 \\\r\n  --hash=sha256:1\r\n-e .",
                "requirements/test.txt": "",
            },
            {"python": "3.11"},
            [".venv"],
            [f"{VENV} && {PIP} -r requirements.txt -r requirements/test.txt"],
        ),
        (
            {"pyproject.toml": BUILT + 'requires-python = "<3.13"\noptional-dependencies.test = ["pytest"]'},
            {"python": "3.12"},
            [".venv"],
            [f"{VENV} && {PIP} -e '.[test]'"],
        ),
        (
            {"pyproject.toml": '[project]\nname = "a"\ndependencies = ["b>1; os_name==\'$x\'"]', "conftest.py": ""},
            {"python": "3.13"},
            [".venv"],
            [f"""{VENV} && {PIP} 'b>1; os_name=='"'"'$x'"'"'' pytest"""],
        ),
        (
            {
                "pyproject.toml": POETRY + "[tool.poetry.group.test]\noptional = true",
                "poetry.lock": "",
                "my_app.py": "",
            },
            {"python": ">=3.10,<4", "poetry": "*"},
            [".venv"],
            [f"{VENV} && poetry install --no-interaction --with test"],
        ),
        (
            {"pyproject.toml": POETRY.replace("^3.10", "~3.11")},
            {"python": "3.11", "poetry": "*"},
            [".venv"],
            [f"{VENV} && poetry install --no-interaction --no-root"],
        ),
        (
            {"my api/requirements.txt": "", "web/package.json": {}, "web/package-lock.json": {}, "cli/go.mod": ""},
            {"python": "3.13", "go": "*"},
            ["my api/.venv", "web/node_modules"],
            [f"cd 'my api' && {VENV} && {PIP} -r requirements.txt", "cd web && npm ci"],
        ),
        (
            {"pom.xml": b'<?xml version="1.0" encoding="ISO-8859-1"?><a>\xe9<java.version> 19 </java.version></a>'},
            {"maven": "*", "openjdk": "21"},
            [],
            [],
        ),
        ({"pom.xml": "<a><source>1.8</source></a>", ".java-version": "1.8"}, {"maven": "*", "openjdk": "8"}, [], []),
        (
            {"pom.xml": "<a><release>8</release></a>", WORKFLOW: "java: [8, 11]"},
            {"maven": "*", "openjdk": "11"},
            [],
            [],
        ),
        ({"build.gradle.kts": "kotlin { jvmToolchain(25) }"}, {"gradle": "*", "openjdk": "25"}, [".gradle"], []),
        (
            {"settings.gradle": "", "gradlew": "", "gradle/wrapper/gradle-wrapper.properties": "u=/gradle-7.6-bin.zip"},
            {"openjdk": "17"},
            [".gradle"],
            [],
        ),
        ({"Gemfile": 'gem "rake"', ".ruby-version": "ruby-3.3.1"}, {"ruby": "3.3"}, [], ["bundle install"]),
        (
            {"Gemfile": 'ruby file: ".ruby-version"', ".ruby-version": "4.0.0"},
            {"ruby": "==4.0.0"},
            [],
            ["bundle install"],
        ),
        (
            {"package.json": {"devDependencies": {"husky": "9"}}, "package-lock.json": {}},
            {},
            ["node_modules"],
            ["HUSKY=0 npm ci"],
        ),
        ({"Gemfile": "", WORKFLOW: "ruby:\n  - '3.2'\n  - 3.3\n"}, {"ruby": "<3.4"}, [], ["bundle install"]),
        ({"Gemfile": "", "Gemfile.lock": "RUBY VERSION\n   ruby 3.2.2p53"}, {"ruby": "3.2"}, [], ["bundle install"]),
        ({"Gemfile": 'ruby "3.3.6"'}, {"ruby": "==3.3.6"}, [], ["bundle install"]),
    ],
)
def test_each_stack_gets_its_tools_and_its_own_installer(init, files, tools, private, commands):
    config, unused = init(files)
    box = config.get("box", {})
    assert (config.get("tools", {}), box.get("private", []), box.get("on_create", [])) == (tools, private, commands)
    assert unused == {}


@pytest.mark.parametrize(
    ("files", "apt"),
    [
        ({"requirements.txt": "Psycopg2>=2 # from source"}, [*COMPILER, "libpq-dev"]),
        ({"requirements.txt": "psycopg2-binary"}, None),
        ({"requirements.txt": "a==1.0"}, COMPILER),
        ({"package.json": {}, "yarn.lock": 'nan@^2.17.0:\n  version "2.18.0"'}, COMPILER),
        ({"pyproject.toml": POETRY, "poetry.lock": '[[package]]\nfiles = [{file = "a-1.tar.gz"}]'}, COMPILER),
        ({"go.mod": "require (\n\tgithub.com/mattn/go-sqlite3 v1.14.2 // indirect\n)"}, COMPILER),
        ({"go.mod": "", "Makefile": "test:\n\tgo test -race ./..."}, COMPILER),
        ({"Cargo.toml": "", ".cargo/config.toml": '[target.x86_64-unknown-linux-gnu]\nlinker = "clang"'}, ["clang"]),
        ({"Cargo.toml": '[dependencies]\nnative-tls = "0.2"'}, [*COMPILER, "pkg-config", "libssl-dev"]),
        ({"Cargo.toml": "", "Cargo.lock": '[[package]]\nname = "cc"\n'}, COMPILER),
        ({"Cargo.toml": '[dependencies]\nring = "1"'}, COMPILER),
        ({"Gemfile": "", "Gemfile.lock": "GEM\n  specs:\n    pg (1.5.4)\n"}, [*COMPILER, "pkg-config", "libpq-dev"]),
        ({"package.json": {}, "pnpm-lock.yaml": "packages:\n  puppeteer@24.1.0:"}, ["chromium", "fonts-liberation"]),
    ],
)
def test_a_dependency_gets_what_it_is_built_or_run_with(init, files, apt):
    assert init(files)[0].get("image", {}).get("apt") == apt


def test_a_member_in_rust_gets_rust(init):
    lock = '[[package]]\nname = "fast"\nsource = { editable = "libs/fast" }'
    member = {"libs/fast/pyproject.toml": '[build-system]\nbuild-backend = "maturin"'}
    config, _ = init({"pyproject.toml": BUILT, "uv.lock": lock} | member)
    assert config["tools"]["rust"] == "*" and "libs/fast/target" in config["box"]["private"]


def test_testcontainers_ask_for_docker_which_only_the_user_can_approve(project):
    write_files(project.root, {"requirements.txt": "testcontainers[postgres]"})
    assert project.json("init")["needs_approval"] == ["box.docker"]


def test_playwright_gets_its_browser_after_a_dev_containers_own_install(init):
    files = {"package.json": {"devDependencies": {"@playwright/test": "1"}}}
    config, _ = init(files | {".devcontainer.json": {"postCreateCommand": "npm install"}})
    assert config["box"]["on_create"] == ["npm install", "link-playwright-browser"]


@pytest.mark.parametrize(
    ("files", "part", "reason"),
    [
        ({"package-lock.json": {}, "package.json": {}, "yarn.lock": ""}, "package-lock.json: ", "installed with yarn"),
        ({"package.json": {"packageManager": "pnpm"}}, "package.json: packageManager", "exact version"),
        (MODERN_YARN | {".pnp.cjs": ""}, "yarn.lock: ", "would replace your own .pnp.cjs"),
        ({"requirements.txt": "", "requirements-gpu.txt": ""}, "requirements-gpu.txt: ", "pip's command"),
        ({"pyproject.toml": BUILT, "tox.ini": "commands = pytest"}, "tox.ini: the test environment", "only pytest"),
        ({"package.json": {"devDependencies": {"cypress": "1"}}}, "package.json: cypress", "--browser chromium"),
        ({".gitmodules": '[submodule "a"]\n\tpath = tests/cases'}, ".gitmodules: tests/cases", "git submodule update"),
        ({"config/database.yml.sample": ""}, "config/database.yml.sample: ", "copy this file"),
        ({WORKFLOW: "jobs:\n\ttest: a"}, f"{WORKFLOW}: ", "ci.yml:2: not valid YAML"),
        ({"build.gradle": "jvmToolchain(17) jvmToolchain(21)"}, "build.gradle: the toolchain 17", "only Java 21"),
        (
            {".devcontainer.json": {"postCreateCommand": "bash up.sh"}, "up.sh": "# sudo\npip install -r gone.txt"},
            ".devcontainer.json: postCreateCommand",
            "gone.txt, which the project does not have",
        ),
        (
            {".devcontainer.json": {"postCreateCommand": "./up.sh"}, "up.sh": "if true; then\n\tsudo make\nfi"},
            ".devcontainer.json: postCreateCommand",
            "needs root",
        ),
        (
            {".devcontainer.json": {"image": "node:14"}, "package.json": {"engines": {"node": ">=20"}}},
            ".devcontainer.json: its Node 14",
            "asks for >=20",
        ),
        (
            {".devcontainer.json": {"postCreateCommand": "bin/setup"}, "bin/setup": "#!/bin/ruby\n`x --with-deps`"},
            ".devcontainer.json: postCreateCommand",
            "needs root",
        ),
        ({"requirements.txt": "flask==2.0"}, "requirements.txt: the age of its pins", "lower tools.python"),
        (
            {"package.json": {"devDependencies": {"playwright": "1"}}, "playwright.config.ts": "name: 'webkit'"},
            "playwright.config.ts: Firefox and WebKit",
            "only Chromium",
        ),
        (
            {".devcontainer.json": {"remoteEnv": {"GOPATH": "/kept/go"}}},
            ".devcontainer.json: remoteEnv.GOPATH",
            "box.env",
        ),
        (
            {"compose.yml": "services: {a: {image: redis, command: /etc/r.conf, volumes: [./r.conf:/etc/r.conf]}}"},
            "compose.yml: the service a",
            "needs ./r.conf",
        ),
        ({"tests/conftest.py": "import docker_helpers"}, "tests/conftest.py: ", "box.docker = true"),
        ({".example.env": ""}, ".example.env: ", "need .env"),
        (
            {"requirements.txt": "", "package.json": {"devDependencies": {"gulp": "4"}}},
            "package.json: ",
            "no lock and no tests",
        ),
        ({"ci/docker-compose.test.yml": ""}, "ci/docker-compose.test.yml: ", "main Compose file"),
    ],
)
def test_what_the_box_will_lack_gets_a_line(init, files, part, reason):
    config, unused = init(files)
    assert reason in unused.pop(part) and unused == {} and "--immutable" not in str(config)


def test_a_lock_with_a_merge_conflict_gives_its_line(project):
    write_files(project.root, {"package.json": {}, "yarn.lock": "# v1\n\n<<<<<<< HEAD\n"})
    assert "yarn.lock:3: a merge conflict" in project.json("init", status=2)["error"]["message"]


COMPOSE = """
x-checked: &checked
  healthcheck: {test: ["CMD-SHELL", "pg_isready -U $$POSTGRES_USER"], interval: 5s}
services:
  app: {build: .}
  my_DB:
    <<: *checked
    image: postgres:${PG:-17}
    environment: [POSTGRES_USER=shop, "POSTGRES_PASSWORD=${PASSWORD}", FROM_THE_SHELL]
    ports: [5433:5432]
    volumes: [./schema.sql:/docker-entrypoint-initdb.d/a.sql, ./pgdata:/var/lib/postgresql/data]
  test-db: {image: postgres, ports: [{published: 5440, target: 5432}], environment: {POSTGRES_DB: no, a.b: 1.10}}
  cache: {image: example.com/library/redis:7, command: [redis-server, --save, ""], ports: !reset []}
  other-cache: {image: valkey/valkey}
  sql: {image: mysql, healthcheck: {test: [CMD, mysqladmin, ping, -h, localhost]}}
  queue: {image: rabbitmq, profiles: [full]}
"""


def test_the_databases_of_a_compose_file_become_services(init, project):
    tracked(project, {"compose.yaml": COMPOSE, ".env": "PASSWORD='d e v'"})
    config, unused = init({})
    forward = "exec socat TCP-LISTEN:5433,bind=127.0.0.1,fork,reuseaddr TCP:127.0.0.1:5432"
    assert config["services"] == {
        "my_db": {
            "image": "postgres:17",
            "env": {"POSTGRES_USER": "shop", "POSTGRES_PASSWORD": "d e v"},
            "ready": "pg_isready -U $POSTGRES_USER",
        },
        "my_db-5433": {"run": forward},
        "test-db": {
            "image": "postgres",
            "env": {"POSTGRES_DB": "no", "a.b": "1.10", "PGPORT": "5440"},
            "ready": "pg_isready",
        },
        "cache": {"image": "example.com/library/redis:7", "run": "redis-server --save ''"},
        "sql": {"image": "mysql", "ready": "mysqladmin ping -h 127.0.0.1"},
    }
    assert [part.removeprefix("compose.yaml: ") for part in unused] == [
        *("the service app", "my_db.FROM_THE_SHELL", "my_db.volumes: ./schema.sql", "test-db:5432"),
        *("the service other-cache", "queue"),
    ]


def test_no_value_of_a_file_that_git_does_not_track_gets_into_the_config(init, project):
    services = "services:\n  a: {image: redis, env_file: .env}\n  b: {image: mongo, environment: {P: $PASSWORD}}"
    tracked(project, {"compose.yaml": services})
    config, unused = init({".env": "PASSWORD=hunter2\nREDIS_PASSWORD=hunter2"})
    assert config == {} and len(unused) == 2 and "hunter2" not in str(unused)


def test_a_dev_container_in_compose_gives_its_services_its_image_and_its_variables(init):
    compose = """services:
      app: {build: {context: .., dockerfile: .devcontainer/Dockerfile}, environment: {URL: "postgres://a:dev@db/a"}}
      db: {image: postgres}
    """
    container = {
        **{"dockerComposeFile": "compose.yml", "service": "app", "workspaceFolder": "/src/shop"},
        **{"remoteEnv": {"CACHE": "/src/shop/.cache"}, "postCreateCommand": "sh /src/shop/prepare.sh"},
        "forwardPorts": ["db:5432"],
    }
    files = {"devcontainer.json": container, "compose.yml": compose, "Dockerfile": "FROM debian"}
    config, unused = init({f".devcontainer/{name}": text for name, text in files.items()})
    assert config == {
        "services": {"db": {"image": "postgres", "ready": "pg_isready"}},
        "image": {"dockerfile": ".devcontainer/Dockerfile", "apt": ["postgresql-client"]},
        "box": {
            "on_create": ["sh ${PWD}/prepare.sh"],
            "ports": [5432],
            "env": {"URL": "postgres://a:dev@db/a", **TO_POSTGRES},
        },
    }
    assert [part.partition(": ")[2] for part in unused] == ["workspaceFolder", "remoteEnv.CACHE"]


CI = """
jobs:
  lint: {steps: [{run: make docs}]}
  test:
    strategy: {matrix: {pg: [17, 15], python-version: [3.9, "3.11"]}}
    env: {DATABASE_URL: "postgres://postgres:dev@localhost/postgres", DEPLOY_TOKEN: "${{ secrets.TOKEN }}"}
    services:
      db:
        image: postgres:${{ matrix.pg }}
        env: {POSTGRES_PASSWORD: dev}
        ports: [5432:5432]
        options: --health-cmd "pg_isready -U postgres" --health-interval 10s
    steps:
      - uses: someone/redis-action@v1
      - uses: someone/setup-mysql@v1
      - run: pip install -r requirements.txt pytest
      - run: |
          sudo apt-get install gettext
          python manage.py compilemessages
          pytest
      - run: make upload
"""


def test_a_workflow_gives_its_services_its_python_and_what_comes_before_the_tests(init):
    config, unused = init({WORKFLOW: CI, "requirements.txt": ""})
    service = {"image": "postgres:17", "env": {"POSTGRES_PASSWORD": "dev"}, "ready": "pg_isready -U postgres"}
    assert (config["services"], config["tools"]) == ({"db": service, "redis": {"image": "redis"}}, {"python": "3.11"})
    assert config["box"]["env"] == {
        "DATABASE_URL": "postgres://postgres:dev@localhost/postgres",
        "PGPASSWORD": "dev",
        **TO_POSTGRES,
    }
    assert [part.partition(": ")[2] for part in unused] == [
        *("someone/setup-mysql", "python manage.py compilemessages", "DEPLOY_TOKEN")
    ]


def test_an_old_lock_of_poetry_limits_the_python_too(init):
    lock = '[[package]]\nname = "a"\n[metadata.files]\na = [{file = "a-1-cp310-cp310-manylinux1_x86_64.whl"}]'
    assert init({"pyproject.toml": POETRY, "poetry.lock": lock})[0]["tools"]["python"] == ">=3.10,<3.11"


def test_a_dev_containers_command_keeps_its_path_and_the_password_of_a_service(init):
    variables = {"PATH": "${containerWorkspaceFolder}/.venv/bin:${containerEnv:PATH}", "PGPASSWORD": "dev"}
    container = {"dockerComposeFile": "compose.yaml", "remoteEnv": variables, "postCreateCommand": "migrate"}
    compose = "services: {db: {image: postgres, environment: {POSTGRES_PASSWORD: dev}}}"
    box = init({".devcontainer.json": container, "compose.yaml": compose})[0]["box"]
    assert box == {
        "on_create": ['export PATH="$PWD/.venv/bin:$PATH"; migrate'],
        "env": {"PGPASSWORD": "dev", **TO_POSTGRES},
    }


def test_servers_that_are_told_their_own_ports_stand_side_by_side(init):
    compose = """services:
      old: {image: postgres, command: postgres -c port=5414}
      other: {image: postgres, environment: {PGPORT: 5415}}
      new: {image: postgres}
    """
    config, unused = init({"compose.yaml": compose})
    assert (list(config["services"]), unused) == (["old", "other", "new"], {})


def test_the_test_dependencies_of_tox_are_installed(init):
    tox = "[testenv]\ndeps =\n  pytest>=8  # runs them\n  pytest-cov\n  dj42: Django>=4.2,<5\n"
    config, unused = init({"pyproject.toml": BUILT, "setup.cfg": tox})
    assert config["box"]["on_create"] == [f"{VENV} && {PIP} -e . 'pytest>=8' pytest-cov"]
    assert list(unused) == ["setup.cfg: dj42: Django>=4.2,<5"]


def test_a_dev_containers_command_loses_the_step_that_installs_git_hooks(init):
    config, unused = init({".devcontainer.json": {"postCreateCommand": "make && uv run pre-commit install -f && ls"}})
    assert config["box"]["on_create"] == ["make && ls"] and "git's hooks" in str(unused)


def test_the_services_of_a_job_count_whatever_its_command_is_called(init):
    config, _ = init({WORKFLOW: "jobs: {all: {services: {cache: {image: redis}}, steps: [{run: ./check-it}]}}"})
    assert config["services"] == {"cache": {"image": "redis"}}


def test_the_modules_of_a_go_workspace_count_too(init, project):
    module = "require github.com/testcontainers/testcontainers-go v0.40.0\n"
    tracked(project, {"go.work": "use ./db", "go.mod": "", "db/go.mod": module})
    assert init({})[0]["box"] == {"docker": True}


def test_the_modules_of_a_maven_build_count_too(init, project):
    tracked(project, {"pom.xml": "<project/>", "db/pom.xml": "<project>org.testcontainers</project>"})
    assert init({})[0]["box"] == {"docker": True}


def test_an_image_of_an_unknown_system_gets_a_line(init):
    assert "delete image.base" in str(init({".devcontainer.json": {"image": "example.com/theirs"}})[1])


def test_what_pibox_does_not_know_in_the_test_job_gets_a_line(init):
    steps = [
        {"uses": "actions/checkout@v5"},
        {"uses": "someone/fonts@v1"},
        {"run": "node -version\nset -e\nrm -rf src\n./odd"},
    ]
    steps += [{"run": "xvfb-run npm test", "env": {"TZ": "Asia/Tokyo", "FORCE_COLOR": "1"}}]
    config, unused = init({WORKFLOW: {"jobs": {"test": {"steps": steps}}}})
    assert [part.partition(": ")[2] for part in unused] == ["someone/fonts", "./odd", "TZ"]
    assert config == {"image": {"apt": ["xvfb", "xauth"]}}


def test_so_do_another_ci_and_any_unknown_key_of_a_service(init):
    compose = "services: {db: {image: redis, restart: always, sysctls: [a=1]}}"
    unused = init({".gitlab-ci.yml": "", "compose.yaml": compose})[1]
    assert list(unused) == ["compose.yaml: db.sysctls", ".gitlab-ci.yml: "]


SCRIPTS = {"package.json": {"scripts": {"build": "tsc", "test": "vitest"}}, "package-lock.json": {}}


@pytest.mark.parametrize(
    ("files", "command"),
    [
        (SCRIPTS, "npm run test"),
        (
            SCRIPTS | {WORKFLOW: "jobs: {test: {steps: [{run: npm run build}, {run: npm test}]}}"},
            "sh -c 'npm run build && npm run test'",
        ),
        ({"my api/requirements.txt": "pytest"}, """sh -c 'cd '"'"'my api'"'"' && . .venv/bin/activate && pytest'"""),
        ({"requirements.txt": "django", "manage.py": ""}, "sh -c '. .venv/bin/activate && python manage.py test'"),
        ({"Gemfile": "", "Rakefile": "", "spec/a_spec.rb": ""}, "bundle exec rspec"),
    ],
)
def test_init_ends_with_the_command_that_runs_the_tests(project, files, command):
    write_files(project.root, files)
    said = project.pibox("init").stdout
    assert said.endswith(f"pibox exec -- {command}\n") and "unused" not in said


def test_what_any_test_job_of_the_workflow_installs_gets_a_line(init):
    installing = [{"run": "A=1 sudo apt-get install -y \\\n fonts pandoc"}, {"uses": "someone/setup-firefox@v1"}]
    jobs = {"test": {"steps": [{"run": "rake test"}]}, "more": {"steps": [*installing, {"run": "rake test"}]}}
    assert [part.partition(": ")[2] for part in init({WORKFLOW: {"jobs": jobs}})[1]] == [
        *("fonts", "someone/setup-firefox")
    ]


def test_the_extras_that_the_makefile_installs_count_with_their_libraries(init):
    manifest = f'{BUILT}[project.optional-dependencies]\nodbc = ["pyodbc"]\ndocs = []\nother = []\n'
    config, _ = init({"pyproject.toml": manifest, "Makefile": "deps:\n\tpip install -e .[odbc,docs]"})
    assert config["box"]["on_create"] == [f"{VENV} && {PIP} -e '.[odbc]'"] and config["image"]["apt"] == ["unixodbc"]


def test_a_gemspec_and_the_tests_own_compose_file_count(init):
    files = {"Gemfile": "gemspec", "a.gemspec": 's.add_development_dependency("pg")'}
    config, _ = init(files | {"test/compose.yaml": "services: {db: {image: redis}}"})
    assert "libpq-dev" in config["image"]["apt"] and list(config["services"]) == ["db"]


def test_java_is_one_that_the_wrappers_gradle_runs_on(init):
    files = {"build.gradle": "JavaLanguageVersion.of(11)\nJavaLanguageVersion.of(21)", "gradlew": ""}
    assert init(files | {"gradle/wrapper/gradle-wrapper.properties": "gradle-6.9.2"})[0]["tools"] == {"openjdk": "11"}


def test_of_two_locks_the_one_that_fits_the_manifest_counts(init):
    config, unused = init({"pyproject.toml": POETRY, "poetry.lock": "", "uv.lock": "version = 1"})
    assert "poetry install" in config["box"]["on_create"][0] and list(unused) == ["uv.lock: "]


def test_the_extras_of_tox_and_well_known_packages_of_ci_are_installed(init):
    steps = "jobs: {test: {steps: [{run: sudo apt-get install redis-server}, {run: tox}]}}"
    config, _ = init({"setup.py": "setup(**more)", "tox.ini": "[testenv]\nextras=all\n", WORKFLOW: steps})
    assert config["box"]["on_create"] == [f"{VENV} && {PIP} -e '.[all]'"] and config["image"]["apt"] == ["redis-server"]


def test_an_extra_that_a_test_imports_or_a_script_installs_is_installed_and_the_others_get_a_line(init, project):
    extras = {"yaml": "PyYAML>=6", "cli": "click", "fast": "orjson", "gpu": "cupy", "docs": "sphinx"}
    manifest = f"{BUILT}[project.optional-dependencies]\n" + "".join(f'{k} = ["{v}"]\n' for k, v in extras.items())
    test = "import yaml\nfrom web.server import app\ntry:\n    import cupy\nexcept ImportError: pass"
    files = {"uv.lock": "", "tests/test_a.py": test, "tests/data/odd.py": "import orjson".encode("utf-16")}
    files |= {"pyproject.toml": f'{manifest}[dependency-groups]\nserve = ["web"]', "noxfile.py": 's.install(".[cli]")'}
    tracked(project, files)
    config, unused = init({})
    assert config["box"]["on_create"] == ["uv sync --frozen --extra cli --extra yaml --group serve"]
    assert list(unused) == ["pyproject.toml: fast, gpu"]


def test_a_program_that_a_test_starts_is_installed(init, project):
    test = 'import subprocess\ncommand = ("ab", "-n", "5")\nsubprocess.run(["dot"])\nnames = ["zip", "city"]'
    tracked(project, {"tests/test_a.py": test, "tests/test_b.py": 'run(["hg", "-v"])'})
    assert init({})[0] == {"image": {"apt": ["apache2-utils", "graphviz"]}}


@pytest.mark.parametrize(("workflow", "java", "lines"), [("env: {build_java_version: 25}", "25", 0), ("", "21", 1)])
def test_a_toolchain_that_the_build_works_out_is_that_of_ci(init, workflow, java, lines):
    config, unused = init({"build.gradle": "JavaLanguageVersion.of(wanted)", WORKFLOW: workflow})
    assert (config["tools"]["openjdk"], len(unused)) == (java, lines)


def test_an_action_that_sets_up_postgres_becomes_a_service(init):
    steps = [{"uses": "someone/setup-postgres@v1", "with": {"database": "shop_test", "postgres-version": "17"}}]
    config, unused = init({WORKFLOW: {"jobs": {"test": {"steps": [*steps, {"run": "rake test"}]}}}})
    service = config["services"]["postgres"]
    assert (service["image"], service["env"]["POSTGRES_DB"], unused) == ("postgres:17", "shop_test", {})
    assert config["box"]["env"] == {"PGHOST": "localhost", "PGUSER": "postgres"}


def job(*lines, **keys):
    return {WORKFLOW: {"jobs": {"test": {"steps": [{"run": line} for line in lines], **keys}}}}


@pytest.mark.parametrize(
    ("versions", "engines", "tools"),
    [
        ("[18.x, '20']", "*", {"nodejs": "20"}),
        ("[20, 24]", "*", None),
        ("[20, lts/*]", "*", None),
        ("20", ">=22", None),
    ],
)
def test_node_is_no_newer_than_in_ci(init, versions, engines, tools):
    files = {"package.json": {"engines": {"node": engines}}, "package-lock.json": {}}
    assert init(files | {WORKFLOW: f"env:\n  node-version: {versions}"})[0].get("tools") == tools


@pytest.mark.parametrize(("name", "image"), [("esbuild", None), ("unheard-of", {"apt": COMPILER})])
def test_an_unknown_install_script_gets_a_compiler(init, name, image):
    lock = {"packages": {"": {"hasInstallScript": True}, f"node_modules/{name}": {"hasInstallScript": True}}}
    assert init({"package.json": {}, "package-lock.json": lock})[0].get("image") == image


def test_what_ci_installs_with_pip_is_installed_and_its_own_test_command_gets_a_line(init):
    lines = ["pip install -U pip ruff 'six>=1' -r requirements/extras/db.txt", "pip install a==${{ matrix.a }}"]
    lines += ["pip install --group test -c requirements.txt -e plugin", "pip install -i https://example.com private"]
    files = {"requirements.txt": "pytest", "requirements/extras/db.txt": "asyncpg"}
    config, unused = init(files | job(*lines, "./scripts/test.sh"))
    assert config["box"]["on_create"] == [
        f"{VENV} && {PIP} -r requirements.txt -r requirements/extras/db.txt && {PIP} 'six>=1'"
    ]
    assert list(unused) == [f"{WORKFLOW}: ./scripts/test.sh"]


def test_a_package_that_only_ci_installs_gets_its_library_too(init):
    config, _ = init({"requirements.txt": "pytest"} | job("pip install 'psycopg>=3'", "pytest"))
    assert config["image"]["apt"] == ["libpq5"]


def test_tests_that_depend_on_the_version_of_rust_get_a_line(init):
    assert list(init({"Cargo.toml": '[dev-dependencies]\ntrybuild = "1"'})[1]) == ["Cargo.toml: trybuild"]


def test_the_database_that_ci_creates_is_there_and_ci_s_rake_task_runs_the_tests(project):
    steps = job("createdb -U postgres shop_test", "bundle exec rake", services={"db": {"image": "postgres:17"}})
    write_files(project.root, {"Gemfile": "", "spec/a_spec.rb": ""} | steps)
    said = project.pibox("init").stdout
    assert 'POSTGRES_DB = "shop_test"' in said and said.endswith("-- bundle exec rake\n") and "unused" not in said


def test_the_bindings_of_a_library_are_a_side_project(init):
    config, unused = init({"Cargo.toml": "", "mine-js/package.json": {}, "mine-js/package-lock.json": {}})
    assert "on_create" not in config["box"] and list(unused) == ["mine-js/package-lock.json: "]


def test_a_library_that_setup_py_names_is_there_and_so_is_the_login_to_postgres(init):
    compose = "services: {db: {image: postgres, environment: {POSTGRES_PASSWORD: dev}}}"
    config, _ = init({"setup.py": 'setup(install_requires=["psycopg[pool]>=3"])', "compose.yaml": compose})
    assert config["image"]["apt"] == ["libpq5", "postgresql-client"]
    assert config["box"]["env"] == {"PGHOST": "localhost", "PGUSER": "postgres", "PGPASSWORD": "dev"}


def test_with_no_test_command_of_its_own_init_names_that_of_ci(init):
    assert list(init({"requirements.txt": "six"} | job("make style test"))[1]) == [f"{WORKFLOW}: make style test"]


def test_a_database_that_ci_creates_does_not_replace_the_users_own(init):
    services = {"db": {"image": "postgres", "env": {"POSTGRES_USER": "app"}}}
    config, unused = init(job("createdb second", "pytest", services=services))
    assert config["services"]["db"]["env"] == {"POSTGRES_USER": "app"} and f"{WORKFLOW}: createdb second" in unused


def test_what_is_not_set_up_stays_in_the_config_as_a_comment(init, project):
    config, _ = init({"mix.exs": "", "go.mod": "", "compose.yaml": {"services": {"a\n[box]\ndocker = true": {}}}})
    comments = (project.root / "pibox.toml").read_text().partition("[tools]\n")[0]
    assert "# - mix.exs: pibox does not install" in comments and "# - compose.yaml: the service a" in comments
    assert list(config) == ["tools"]


def test_a_lock_that_lacks_a_dependency_is_not_installed_from(init):
    manifest = {"devDependencies": {"locked": "1", "added-later": "1"}}
    config, unused = init({"package.json": manifest, "bun.lock": '{"packages": {"locked": ["locked@1.0.0"]}}'})
    assert config["box"]["on_create"] == ["bun install --no-save"] and "lacks added-later" in str(unused)


def test_the_test_dependencies_of_tox_are_installed_for_another_runner_than_pytest(init):
    tox = "[testenv]\ncommands = ./manage.py test\ndeps =\n  old: Django<5\n  codecov\n  freezegun\n  mysqlclient\n"
    config, _ = init({"pyproject.toml": BUILT, "tox.ini": tox, "app_tests/manage.py": ""})
    assert config["box"]["on_create"][0].endswith("install -e . freezegun mysqlclient")
    assert "default-libmysqlclient-dev" in config["image"]["apt"]


def test_a_dependency_stays_below_the_versions_that_tox_has_not_tested(init):
    deps = ["dj42: Django>=4.2,<4.3", "dj52: Django>=5.2,<5.10", "djmain: https://a.test/x", "lowest: a<2", "b1: b<2"]
    tox = "[testenv]\ndeps =\n" + "".join(f"  {each}\n" for each in [*deps, "b2: b>=2", "other: unneeded<1"])
    steps = "jobs:\n  test:\n    steps:\n      - run: tox\n"
    manifest = BUILT + 'dependencies = ["Django>=4", "a", "b"]\n'
    config, _ = init({"pyproject.toml": manifest, "tox.ini": tox, WORKFLOW: steps})
    assert config["box"]["on_create"][0].endswith("install -e . 'Django<5.10'")


@pytest.mark.parametrize(("allowed", "tools"), [(">=22.18", None), ("^22", "22"), ("20.11.x", "20"), (">=18", "20")])
def test_a_version_file_loses_if_the_manifest_does_not_allow_its_node(init, allowed, tools):
    config, _ = init({".nvmrc": "20\n", "package.json": {"engines": {"node": allowed}}})
    assert config.get("tools", {}).get("nodejs") == tools


def test_the_newer_server_and_the_second_language_of_ci_are_taken(init):
    job = "jobs:\n  test:\n    services: {db: {image: 'postgres:15'}}\n"
    job += "    steps:\n      - uses: actions/setup-go@v5\n      - run: cargo test\n"
    config, _ = init({"Cargo.toml": "", "compose.yaml": "services: {db: {image: 'postgres:14-alpine'}}", WORKFLOW: job})
    assert (config["services"]["db"]["image"], config["tools"]) == ("postgres:15", {"rust": "*", "go": "*"})
    assert "postgresql-client" in config["image"]["apt"]


@pytest.mark.parametrize(
    ("files", "image"),
    [
        ({"docker-compose.yml": "db: {image: 'mysql:8.4'}"}, "mysql:8.4"),
        ({"compose.yaml": "services: {db: {image: 'mysql:8', command: default-authentication-plugin}}"}, "mysql:8.0"),
        (
            {
                "docker/test.yml": "services: {db: {image: redis}}",
                WORKFLOW: "jobs: {t: {steps: [{run: docker compose -f ./docker/test.yml up -d}, {run: pytest}]}}",
            },
            "redis",
        ),
    ],
)
def test_an_old_compose_file_and_one_that_only_ci_names_give_their_databases(init, project, files, image):
    tracked(project, files)
    assert init({})[0]["services"]["db"]["image"] == image


def test_a_health_check_of_ci_keeps_its_inner_quotes(init):
    options = r"""--health-cmd "mongosh --eval 'db.adminCommand(\"ping\")'" --health-retries 5"""
    config, _ = init({WORKFLOW: f"jobs:\n t:\n  services:\n   db:\n    image: mongo\n    options: {options}"})
    assert config["services"]["db"]["ready"] == """mongosh --eval 'db.adminCommand("ping")'"""


@pytest.mark.parametrize(("of_tests", "image"), [("redis:7", "redis:7"), ("nginx", "redis:6")])
def test_the_compose_file_of_the_tests_comes_first_if_it_has_a_database(init, of_tests, image):
    files = {"compose.yaml": "redis:6", "test/compose.yaml": of_tests}
    config, _ = init({name: {"services": {"db": {"image": each}}} for name, each in files.items()})
    assert config["services"]["db"]["image"] == image


@pytest.mark.parametrize(
    ("files", "line"),
    [
        ({WORKFLOW: "jobs: {t: {uses: a/b/.github/workflows/test.yml@v1}}"}, "It is in another repository"),
        ({"tests/test_a.py": "@pytest.mark.docker"}, "set box.docker = true"),
        ({".devcontainer.json": {"postCreateCommand": "read -r -p Name? name"}}, "It asks a question"),
        (
            {
                "compose.yaml": "services: {db: {image: redis, command: --requirepass a}}",
                WORKFLOW: "jobs: {t: {services: {cache: {image: redis}}}}",
            },
            "make [services.db] like it",
        ),
        (
            {"compose.yaml": "services: {db: {image: redis}}", WORKFLOW: "jobs: {t: {services: {m: {image: mongo}}}}"},
            "The Compose file lacks it",
        ),
    ],
)
def test_what_init_cannot_follow_gets_a_line(init, project, files, line):
    tracked(project, files)
    assert line in str(init({})[1])


def test_all_groups_are_installed_if_ci_does_so(init):
    job = "jobs: {t: {steps: [{run: uv sync --all-groups}, {run: uv run pylint tests}, {run: uv run pytest}]}}"
    manifest = '[project]\nname = "a"\n[dependency-groups]\nservers = ["redis"]'
    config, said = init({"pyproject.toml": manifest, "uv.lock": "", WORKFLOW: job})
    assert config["box"]["on_create"] == ["uv sync --frozen --group servers"] and "pylint" not in str(said)


def test_the_workflow_for_pull_requests_comes_first_and_no_step_that_publishes_is_suggested(init):
    steps = "jobs: {build: {steps: [{run: %s}, {run: mvn deploy}, {run: git tag v1}, {run: mvn verify}]}}"
    files = {".github/workflows/cd.yml": "on: push\n" + steps % "./sign", "pom.xml": "<a/>"}
    _, said = init(files | {".github/workflows/pr.yml": "on: [pull_request]\n" + steps % "./generate"})
    assert list(said) == [".github/workflows/pr.yml: ./generate"]


def test_a_group_that_dev_includes_is_not_called_missing(init):
    groups = '[dependency-groups]\ndev = [{include-group = "tools"}]\ntools = ["a"]\nother = ["b"]'
    assert list(init({"pyproject.toml": BUILT + groups, "uv.lock": ""})[1]) == ["pyproject.toml: other"]
