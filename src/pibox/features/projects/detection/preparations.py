"""Finds what a project does before its tests, apart from installing: in its GitHub workflows, and by hand."""

import re
import shlex
from contextlib import suppress
from itertools import filterfalse, islice, pairwise, takewhile
from typing import Any

from pibox.features.projects.detection import needs
from pibox.features.projects.detection.compose import SERVERS, ComposeFile
from pibox.features.projects.detection.files import ProjectFiles
from pibox.features.projects.detection.findings import Findings, Unusable, add_variable, table_at
from pibox.features.projects.detection.workflows import (
    is_a_test,
    jobs_with_tests,
    lines_of,
    lines_of_job,
    rank,
    steps_of,
    tests_of_ci,
)

STEPS_SHOWN = 6
OTHER_CI = (".gitlab-ci.yml", ".circleci/config.yml", ".travis.yml", "azure-pipelines.yml", "Jenkinsfile")
SHARED_WORKFLOW = re.compile(r"uses: *[\"']?([\w-]+/[\w.-]+/\.github/workflows/[\w.-]+)")
# Actions that set up what init does, or that no test needs.
KNOWN_ACTION = re.compile(
    r"""(?ix) ^(actions|pnpm|astral-sh|gradle|step-security|codecov|coverallsapp|dorny)/ | checkout|lint
    | ^(?!.*apt).*cache
    | poetry|mise|toolchain|dependency-install|npm-install | setup-(node|python|uv|go|ruby|java|bun|rust|maven|pdm)"""
)
# An install that init writes itself, or a step that no test needs.
NOT_A_PREPARATION = re.compile(
    r"""(?x) \b(npm|pnpm|yarn|bun|bundle|poetry|uv|pipx|pip3?|gem)\ (ci|i|(clean-)?install|sync|config|python|list)\b
    | ^(echo|corepack|rustup|chmod|\#|\$|\w+=\S*$|\S+\)\ |(go|cargo)\ (?!install|generate)|yarn(\ --|$))
    | ^(if|then|else|elif|fi|for|while|do|done|case|esac|set|unset|cd|ls|cat|pwd|env|sleep|source|which|exit|rm)\b
    | ^\w+=(\$?\(|"[^"]*"$) | ^python3?\ (-c\ .*\bprint\(|-m\ platform) | -(version|V)(\ \|\|\ true)?$
    | lint|format|fmt|prettier|ruff|flake8|black|mypy|pyright|type-?check|audit | ^mkdir.*\bbin$ | python-poetry
    | \b(apt(-get)?|brew|choco|New-Item|uv\ add)\b | ^git\ (diff|status|tag|push) | ^[^\w./]
    | \b(sysctl|break|deploy|publish|print)\b(?<!migrate\ deploy)"""
)
FOR_A_DATABASE = re.compile(r"DATABASE|^DB|DB_|_DB|POSTGRES|PG[A-Z]|MYSQL|REDIS|MONGO|AMQP")
ONLY_FOR_CI = re.compile(r"^(CI|GH|GITHUB|CARGO|RUST|PIP|UV|POETRY|TOX|BUNDLE)|COLOR|COV|VERSION|CACHE|PYTHON", re.I)
WITHOUT_A_LOGIN = ("redis", "mongo", "memcached")  # so their official images need no settings
CREATES_DATABASE = re.compile(r"(?im)\bcreate database (?:if not exists )?(\w+)|^createdb\b.* (\w+)$")
POSTGRES = "postg|pgvector|timescale"
DATABASE_VARIABLES = {POSTGRES: "POSTGRES_DB", "mysql|mariadb": "MYSQL_DATABASE"}
USUAL_TEST_LINE = re.compile(
    r"""(?x) \b(tox|nox|mvnw?|gradlew?)\b | (\b(pytest|cargo\ test|go\ test)(\ (-\S+|\.|\./\.\.\.|tests?/?))*
    | ^(npm|pnpm|yarn|bun)\ (run\ )?test | ^bundle\ exec\ rspec)$"""
)
STEP_ADVICE = {
    r"^export ": "add it to box.env",
    r"\bdocker\b": "add its containers to [services], or set box.docker = true",
    r"\b(systemctl|service)\b": "add that server to [services]",
    r"^sudo (?!-u)": "add it to image.run, without sudo",
    "": "run it in the box",
}
VERSIONED_IMAGE = re.compile(r"([a-z]+):(\d{1,3})\b[\w.-]*")
# The tool that an action sets up, where a project's main language is another.
TOOL_OF_ACTION = {"setup-go": "go", "setup-java": "openjdk", "setup-bun": "bun", "rust-toolchain": "rust"}
USES_DOCKER = re.compile(
    r"""mark\.docker|(?m:^import docker$)|ory/dockertest|[(\[]["']docker["' ],? *["']?(run|compose)"""
)
SAMPLE = re.compile(r"[.-](sample|example|dist|template)\b(-.*)?")


def read(files: ProjectFiles, found: Findings) -> None:
    jobs = list(jobs_with_tests(files, found))
    if jobs:
        file, _, main = min(jobs, key=rank)
        _add_services(files, found, file, main)
        _name_the_database(found, main)
        for job in (job for other, _, job in jobs if other == file):  # any of them may have the main suite
            _list_installs(found, file, job)
        _add_tools(found, file, main)
        _list_steps(found, file, main)
        _list_variables(found, file, main)
        needs.add_programs(found, file, "\n".join(lines_of_job(main)))
        _list_test_line(found, file, tests_of_ci(files))
        others = [(other, name) for other, name, job in jobs if job is not main and table_at(job, "services")]
        for other, name in () if found.services else dict(others[::-1]).items():
            found.skip(other, f"the job {name}", "If you run its tests, add its services to [services].")
    for file in () if jobs else filter(files.has, OTHER_CI):
        found.skip(file, "", "pibox reads only GitHub's workflows. Look here for services and steps that tests need.")
    for file, text in () if jobs else files.workflows.items():
        if (shared := SHARED_WORKFLOW.search(text)) and re.search("(?i)test|ci|build", f"{file} {shared[1]}"):
            found.skip(file, shared[1], "It is in another repository. Look there for steps that the tests need.")
    _log_in_to_postgres(found)
    for file, code in files.tests.items():
        needs.add_programs_of_test(found, file, code)
    _list_submodules(files, found)
    _list_samples(files, found)
    _list_use_of_docker(files, found)
    if found.last_installs:
        _list_other_browsers(files, found)


def _add_services(files: ProjectFiles, found: Findings, file: str, job: dict[str, Any]) -> None:
    """A Compose file is closer to how people work on the project, so its databases come first."""
    if found.services:
        _take_newer_servers(found, job)
        _list_differences_from_ci(found, file, job)
        return
    compose = ComposeFile(files, found, [])
    for name, given in table_at(job, "services").items():
        service = _with_matrix(table_at(given), table_at(job, "strategy", "matrix"))
        keys = {"environment": service.get("env"), "healthcheck": {"test": _check_in(str(service.get("options")))}}
        compose.services[name] = file, {key: service[key] for key in ("image", "ports") if key in service} | keys
    for step in steps_of(job):
        name = _server_in(str(step.get("uses")).partition("@")[0])
        if name in WITHOUT_A_LOGIN:
            compose.services.setdefault(name, (file, {"image": name}))
            if given := ", ".join(table_at(step, "with")):
                found.skip(file, given, f"The box gets the newest {name}, without these. See [services.{name}].")
        elif name == "postgres" and not compose.services.keys() & {"postgres", "db"}:
            compose.services[name] = file, _postgres_of(step)
    compose.add_services()
    for name, value in _variables(job).items() if found.services else ():
        with found.trying(file, f"env.{name}"):
            if FOR_A_DATABASE.search(name):
                if "${{" in str(value):
                    raise Unusable("CI works its value out. If the tests need it, add it to box.env.")
                add_variable(found, file, name, value)


def _check_in(options: str) -> str | None:
    with suppress(ValueError):  # an unclosed quote
        return dict(pairwise(shlex.split(options.replace("--health-cmd=", "--health-cmd ")))).get("--health-cmd")
    return None


def _list_differences_from_ci(found: Findings, file: str, job: dict[str, Any]) -> None:
    """Tests often have the login of CI's server as their default."""
    own = {_server_in(each.value.get("image", "")): each for each in found.settings if each.path[0] == "services"}
    for name, service in table_at(job, "services").items():
        server = _server_in(str(table_at(service).get("image")))
        if server and server not in own:
            found.skip(
                file, f"the service {name}", "The Compose file lacks it. If tests need it, add it to [services]."
            )
        elif server:
            env = table_at(own[server].value, "env")
            differs = any(env.get(key) != value for key, value in table_at(service, "env").items())
            if differs or "requirepass" in own[server].value.get("run", ""):
                advice = f"If the tests cannot log in, make [services.{own[server].path[1]}] like it."
                found.skip(file, f"the service {name}", f"Its settings differ from the Compose file's. {advice}")


def _take_newer_servers(found: Findings, job: dict[str, Any]) -> None:
    """A Compose file is often left behind, and today's libraries may refuse its old server."""
    matrix = table_at(job, "strategy", "matrix")
    images = (_with_matrix(table_at(each), matrix)["image"] for each in table_at(job, "services").values())
    for tested in filter(None, map(VERSIONED_IMAGE.fullmatch, images)):
        for setting in (each for each in found.settings if each.path[0] == "services"):
            own = VERSIONED_IMAGE.fullmatch(setting.value.get("image", ""))
            if own and own[1] == tested[1] and int(own[2]) < int(tested[2]):
                found.skip(setting.file, own[0], f"CI tests with {tested[0]}, so the box gets that.")
                setting.value["image"] = tested[0]


def _postgres_of(step: dict[str, Any]) -> dict[str, Any]:
    """Returns the service that stands for an action which starts PostgreSQL."""
    given = {re.split("[ _-]", key)[-1]: str(value) for key, value in table_at(step, "with").items()}
    plain = {key: value for key, value in given.items() if re.fullmatch(r"\w+", value)}
    user, database = plain.get("user") or plain.get("username") or "postgres", plain.get("database") or plain.get("db")
    env = {"POSTGRES_HOST_AUTH_METHOD": "trust", "POSTGRES_USER": user, "POSTGRES_DB": database or user}
    return {"image": f"postgres:{plain['version']}" if "version" in plain else "postgres", "environment": env}


def _log_in_to_postgres(found: Findings) -> None:
    """Tests that give no address or user expect a local server that lets them in."""
    services = (each for each in found.settings if each.path[0] == "services")
    if service := next((each for each in services if re.search(POSTGRES, each.value.get("image", ""))), None):
        needs.add_packages(found, service.file, ["postgresql-client"])  # with which scripts prepare a database
        env, known = table_at(service.value, "env"), {each.path for each in found.settings}
        login = {"PGHOST": "localhost", "PGUSER": env.get("POSTGRES_USER", "postgres")}
        for name, value in (login | {"PGPASSWORD": env.get("POSTGRES_PASSWORD"), "PGPORT": env.get("PGPORT")}).items():
            if value and ("box", "env", name) not in known:
                found.set(service.file, ("box", "env", name), value)


def _name_the_database(found: Findings, job: dict[str, Any]) -> None:
    """A database that CI creates by hand is one that the server's image can create by itself."""
    if created := CREATES_DATABASE.search("\n".join(lines_of_job(job))):
        for service in (each.value for each in found.settings if each.path[0] == "services"):
            for image, variable in DATABASE_VARIABLES.items():
                # Another user has a database of its own name, which this one would replace.
                has_own = table_at(service, "env").get("POSTGRES_USER", "postgres") != "postgres"
                if re.search(image, service.get("image", "")) and not has_own:
                    service.setdefault("env", {}).setdefault(variable, created[1] or created[2])


def _creates_known_database(found: Findings, line: str) -> bool:
    envs = [table_at(each.value, "env") for each in found.settings if each.path[0] == "services"]
    known = [env.get(variable) for env in envs for variable in DATABASE_VARIABLES.values()]
    return any((first or second) in known for first, second in CREATES_DATABASE.findall(line))


def _list_test_line(found: Findings, file: str, line: str) -> None:
    if line and found.installs and not found.tests:
        found.skip(file, line, "CI runs the tests with this command. Try it in the box.")
    elif line and found.tests and line not in found.tests and not USUAL_TEST_LINE.search(line):
        found.skip(file, line, "CI runs the tests with this command. Use it in the box if the usual one fails.")


def _variables(job: dict[str, Any]) -> dict[str, Any]:
    testing = (step for step in steps_of(job) if any(map(is_a_test, lines_of(step))))
    return table_at(job, "env") | table_at(next(testing, None), "env")


def _list_variables(found: Findings, file: str, job: dict[str, Any]) -> None:
    seen = {each.path[-1] for each in found.settings} | {each.part.removeprefix("env.") for each in found.unused}
    if names := [name for name in _variables(job) if name not in seen and not ONLY_FOR_CI.search(name)]:
        advice = "If the tests need one, add it to box.env, or to box.pass_env if it is a secret."
        found.skip(file, ", ".join(names), f"CI sets these variables. {advice}")


def _server_in(action: str) -> str:
    """Returns the name of the server that an action starts, if its own name tells."""
    named = (re.search(rf"\b({each.images})\b", action) for each in SERVERS)
    return next((each[0].replace("mongodb", "mongo").replace("postgresql", "postgres") for each in named if each), "")


def _with_matrix(service: dict[str, Any], matrix: dict[str, Any]) -> dict[str, Any]:
    """Gives the image the first of the versions that the job is run with, or else the newest."""
    more = matrix.get("include")
    firsts = {name: values[0] for name, values in matrix.items() if isinstance(values, list) and values}
    firsts = table_at(more[0] if isinstance(more, list) and more else None) | firsts

    def first(found: re.Match[str]) -> str:
        *path, name = found[1].split(".")
        return value if isinstance(value := table_at(firsts, *path).get(name), str) else found[0]

    image = re.sub(r"\$\{\{ *matrix\.([\w.-]+) *}}", first, str(service.get("image")))
    return service | {"image": re.sub(r"^([\w./-]+):.*\$\{\{.*", r"\1", image)}


def _add_tools(found: Findings, file: str, job: dict[str, Any]) -> None:
    for step in takewhile(lambda step: not any(map(is_a_test, lines_of(step))), steps_of(job)):
        tool = TOOL_OF_ACTION.get(str(step.get("uses")).partition("@")[0].rpartition("/")[2])
        if tool and "if" not in step and not found.version_of(tool):
            found.need(file, tool)


def _list_installs(found: Findings, file: str, job: dict[str, Any]) -> None:
    """CI's packages are Ubuntu's, so only those that Debian is known to have under that name are added."""
    steps = steps_of(job)
    last_test = max((place for place, step in enumerate(steps) if any(map(is_a_test, lines_of(step)))), default=None)
    for step in steps[: None if last_test is None else last_test + 1]:
        action = str(step.get("uses", "")).partition("@")[0]
        if (name := _server_in(action)) and name not in found.services:
            found.skip(file, action, "CI starts a server with it. If the tests need that, add it to [services].")
        elif action and not (name or KNOWN_ACTION.search(action)):
            found.skip(file, action, "CI runs this action before the tests. If they need what it sets up, add that.")
        for listed in re.findall(r"\bapt(?:-get)? [^\n;&|]*?install([^\n;&|]*)", "\n".join(lines_of(step))):
            names = [word for word in listed.split() if not word.startswith("-")]
            needs.add_packages(found, file, [name for name in names if name in needs.ALSO_IN_DEBIAN])
            if packages := " ".join(name for name in names if name not in needs.ALSO_IN_DEBIAN):
                found.skip(file, packages, "CI installs this with apt. If the tests need it, add it to image.apt.")


def _list_steps(found: Findings, file: str, job: dict[str, Any]) -> None:
    """These are not added, because a build in box.on_create would overwrite the user's own at each new container."""
    done = " ".join([*(str(each.value) for each in found.settings), *found.tests]).replace(" run ", " ")
    before: list[str] = []
    for step in steps_of(job):
        lines = lines_of(step)
        first_test = next((place for place, line in enumerate(lines) if is_a_test(line)), None)
        preparing = (line for line in lines[:first_test] if line.replace(" run ", " ") not in done)
        preparing = (line for line in preparing if not _creates_known_database(found, line))
        before += islice(filterfalse(NOT_A_PREPARATION.search, preparing), 2)
        if first_test is not None:
            break
    for line in list(dict.fromkeys(before))[:STEPS_SHOWN]:
        if not ("playwright install" in line and found.last_installs):
            advice = next(words for pattern, words in STEP_ADVICE.items() if re.search(pattern, line))
            found.skip(file, line, f"CI runs this before the tests. If they need it, {advice}.")


def _list_other_browsers(files: ProjectFiles, found: Findings) -> None:
    inner = [path for path in files.tracked if path.count("/") <= 2 and re.search(r"/playwright.*\.config\.", path)]
    for file in [*files.having("", ["playwright*.config.*"]), *inner[:STEPS_SHOWN], *files.workflows]:
        text = re.sub(r"(?m)^\s*(//|#).*", "", files.code(file))
        if re.search(r"(?im)\b(firefox|webkit)\b|(x|exec|yarn|pnpm|-m) playwright install( --with-deps)?\s*$", text):
            found.skip(file, "Firefox and WebKit", "The box has only Chromium, so tests in those will fail.")
            return


def _list_submodules(files: ProjectFiles, found: Findings) -> None:
    for path in re.findall(r"(?m)^\s*path\s*=\s*(.*\S)", files.code(".gitmodules"))[:STEPS_SHOWN]:
        if path.isprintable() and not files.names(path):
            found.skip(".gitmodules", path, "It is empty. If the tests need it, run: git submodule update --init")


def _list_samples(files: ProjectFiles, found: Findings) -> None:
    samples = {}
    for name in (folder + name for folder in ("", "config/") for name in files.having(folder, ["*"])):
        if (real := SAMPLE.sub("", name)) != name and re.search(r"env(?!rc)|database|(?<![a-z])config|settings", real):
            samples[".env" if real == "env" else real] = name
    for real, name in samples.items():
        if not files.exists(real):
            found.skip(name, "", f"If the tests need {real}, copy this file to it.")


def _list_use_of_docker(files: ProjectFiles, found: Findings) -> None:
    if not any(each.path == ("box", "docker") for each in found.settings):
        conftests = {file: files.code(file) for file in ("conftest.py", "tests/conftest.py")}
        for file, code in (conftests | files.tests).items():
            in_conftest = file in conftests and re.search(r"(?im)^[^#\n]*docker", code)
            if in_conftest or USES_DOCKER.search(code):
                found.skip(file, "", "It mentions Docker. If the tests start containers, set box.docker = true.")
                return
