"""Turns the databases of a Compose file into [services]. Nothing in it that reaches the host is taken over."""

import io
import posixpath
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from dotenv import dotenv_values

from pibox.features.projects.detection.files import ProjectFiles
from pibox.features.projects.detection.findings import (
    Findings,
    Unusable,
    expect,
    one_line,
    table_at,
)
from pibox.features.projects.detection.workflows import lines_of_main_job
from pibox.project.config.values import holds_key

FILES = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml")  # Compose takes the first
OVERRIDES = ("compose.override.y*ml", "docker-compose.override.y*ml")
OTHER_FILES = ("compose*.y*ml", "docker-compose*.y*ml")
STARTED_BY_CI = re.compile(r"docker[ -]compose (?:-f|--file)[ =](\w[\w./-]*|\./[\w./-]+) .*\bup\b")
NEWER_MYSQL = re.compile(r"mysql(:(8|9|lts|latest))?")  # tags that have moved past 8.0
BY_HAND = "If the tests need it, add it to [services], or set box.docker = true and run `docker compose` in the box."
VARIABLE = re.compile(r"\$(?:\$|([A-Za-z_]\w*)|\{(\w+)(?:(:?[-?+])([^${}]*))?})")
SERVER_VARIABLES = re.compile("POSTGRES|PG|MYSQL|MARIADB|REDIS|VALKEY|MONGO|RABBITMQ|MINIO|MEILI|NEO4J|CLICKHOUSE|ES_")
# The keys that are taken over, or that make no difference to a test.
SETTLED_KEYS = re.compile(
    r"""(?x) image|command|environment|env_file|healthcheck|ports|expose|volumes|restart|container_name|depends_on
    | networks|network_mode|logging|labels|platform|pull_policy|tty|stdin_open|init|deploy|mem.*|cpu.*|stop_.*|x-.*"""
)


class Server(NamedTuple):
    images: str  # a pattern for the last part of the image's name
    port: int
    ready: str = ""  # for when the file has no health check
    port_variable: str = ""
    data: str = ""  # if the image declares no volume for it


SERVERS = (
    Server(r"postgres(ql)?|postgis|pgvector|timescaledb(-ha)?|paradedb", 5432, "pg_isready", "PGPORT"),
    Server(r"mysql(-server)?|percona(-server)?", 3306, "mysqladmin ping -h 127.0.0.1", "MYSQL_TCP_PORT"),
    Server("mariadb", 3306, "$(command -v mariadb-admin || echo mysqladmin) ping -h 127.0.0.1", "MYSQL_TCP_PORT"),
    Server(r"redis(-stack(-server)?)?|valkey|keydb|dragonfly", 6379),
    Server(r"mongo(db(-community-server)?)?", 27017),
    Server("memcached", 11211),
    Server("rabbitmq", 5672),
    Server("nats", 4222),
    Server("elasticsearch", 9200, data="/usr/share/elasticsearch/data"),
    Server("opensearch", 9200, data="/usr/share/opensearch/data"),
    Server(r"clickhouse(-server)?", 8123),
    Server("meilisearch", 7700, data="/meili_data"),
    Server("qdrant", 6333, data="/qdrant/storage"),
    Server("neo4j", 7687),
    Server("cassandra", 9042),
    Server("etcd", 2379),
    Server("dynamodb-local", 8000),
    Server("minio", 9000),
    Server(r"mailpit|mailhog|mailcatcher", 1025),
)


def read(files: ProjectFiles, found: Findings) -> None:
    """A dev container's own Compose file comes first, and then stands for the project's.

    Otherwise the first that has a database counts, and one for the tests comes before the one that deploys the project.
    """
    of_ci = (posixpath.normpath(path) for path in STARTED_BY_CI.findall("\n".join(lines_of_main_job(files))))
    usual = (folder + name for folder in ("test/", "tests/", "") for name in files.having(folder, FILES)[:1])
    for file in () if found.compose_files else dict.fromkeys([*filter(files.is_tracked, of_ci), *usual]):
        name = posixpath.basename(file)
        folder = file.removesuffix(name)
        overrides = [folder + each for each in files.having(folder, OVERRIDES)[:1] if name in FILES]
        ComposeFile(files, found, [file, *filter(files.is_tracked, overrides)]).add_services()
        if found.services:
            break
    folders = ("", *(f"{name}/" for name in files.folders("") if not name.startswith((".", "example"))))
    others = (folder + name for folder in folders for name in files.having(folder, OTHER_FILES))
    for file in (file for file in others if file not in found.compose_files):
        found.skip(file, "", "It is not the main Compose file. If the tests need its services, add them to [services].")


class ComposeFile:
    """One or several files, of which a later one adds to the services of an earlier one."""

    def __init__(self, files: ProjectFiles, found: Findings, names: list[str]) -> None:
        self.files, self.found, self.folder = files, found, posixpath.dirname(names[0]) if names else ""
        found.compose_files += names
        self.variables = self._env_file(".env") or {}
        self.services: dict[str, tuple[str, dict[str, Any]]] = {}  # with the file that first has it
        self.ports: dict[int, str] = {}  # the service that has each
        for file in names:
            content = files.yaml(file) or {}
            if "include" in content:
                found.skip(file, "include", f"pibox does not read the files that it names. {BY_HAND}")
            # Compose's first format has them at the top.
            at_the_top = {name: each for name, each in content.items() if {"image", "build"} & {*table_at(each)}}
            for name, service in (table_at(content, "services") if "services" in content else at_the_top).items():
                first, earlier = self.services.get(name, (file, {}))
                self.services[name] = first, _merged(earlier, table_at(service))

    def add_services(self, *, but: object = None) -> None:
        optional = {name: file for name, (file, service) in self.services.items() if service.get("profiles")}
        for name, (file, service) in self.services.items():
            with self.found.trying(file, f"the service {name}"):
                if name != but and name not in optional:
                    self._add(file, name, service)
        if optional:
            reason = f"Compose starts each only with a profile. {BY_HAND}"
            self.found.skip(next(iter(optional.values())), ", ".join(optional), reason)

    def _add(self, file: str, name: str, service: dict[str, Any]) -> None:
        if "build" in service or "image" not in service:
            raise Unusable(f"It has no image that is ready to run. {BY_HAND}")
        image = self.text(service["image"])
        last = image.partition("@")[0].rpartition("/")[2].partition(":")[0]
        if not (server := next((each for each in SERVERS if re.fullmatch(each.images, last)), None)):
            raise Unusable(f"pibox does not know its image as a database. {BY_HAND}")
        env, command = self.environment(service), self._command(service.get("command"))
        if NEWER_MYSQL.fullmatch(image) and re.search("default.authentication.plugin", command):
            self.found.skip(file, image, "That version no longer starts with this command, so the box gets mysql:8.0.")
            image = "mysql:8.0"
        for source, target in _mounted_files(service):
            if target in command:
                raise Unusable(f"Its command needs {one_line(source)}, and a service gets no files. {BY_HAND}")
        told = re.search(r"(?:\bport[ =]|(?<!\S)-p )(\d{2,5})\b", f"{command} port={env.get(server.port_variable)}")
        port = int(told[1]) if told else server.port
        published = self._published(service, port)
        if other := self.ports.get(port):
            if told or not server.port_variable or published in self.ports:
                raise Unusable(f"Services share one localhost, and {other} has the port {port}.")
            outcome = f"{other} has that port, so use {name}:{published} or localhost:{published}."
            self.found.skip(file, f"{name}:{port}", outcome)
            env[server.port_variable], port = str(published), published
        keys = {"image": image, "run": command, "env": env, "data": server.data}
        keys["ready"] = self._health_check(table_at(service, "healthcheck")) or server.ready
        if holds_key(str(keys).encode("utf-8", "replace")):
            raise Unusable("It holds what looks like a real key, which does not belong in pibox.toml.")
        name = name.lower()
        self.found.set(file, ("services", name), {key: value for key, value in keys.items() if value})
        self.ports[port] = name
        if published not in self.ports and published >= 1024:  # which is where tests outside Compose look for it
            forward = f"exec socat TCP-LISTEN:{published},bind=127.0.0.1,fork,reuseaddr TCP:127.0.0.1:{port}"
            self.found.set(file, ("services", f"{name[:24]}-{published}"), {"run": forward})
            self.ports[published] = name
        self._list_the_rest(file, name, service)

    def _list_the_rest(self, file: str, name: str, service: dict[str, Any]) -> None:
        for key in (key for key, value in service.items() if value and not SETTLED_KEYS.fullmatch(key)):
            self.found.skip(file, f"{name}.{key}", "A service in [services] has no such key.")
        for variable, value in table_at(_as_table(service.get("environment"))).items():
            if value is None and variable not in self.variables:
                self.found.skip(file, f"{name}.{variable}", "Compose takes it from your shell. Add a value to its env.")
        for source, _ in _mounted_files(service):
            advice = "A service gets no files of the project. To load a schema or add users, use box.on_create."
            self.found.skip(file, f"{name}.volumes: {source}", advice)

    def _published(self, service: dict[str, Any], port: int) -> int:
        """Returns the port at which the host finds the server."""
        for each in service["ports"] if isinstance(service.get("ports"), list) else ():
            text = f"{each.get('published')}:{each.get('target')}" if isinstance(each, dict) else each
            with suppress(Unusable):
                if pair := re.search(rf"(?:^|:)(\d{{1,5}}):{port}(?:/tcp)?$", self.text(text), re.ASCII):
                    return int(pair[1])
        return port

    def _command(self, given: object) -> str:
        if isinstance(given, list):
            return shlex.join(map(self.text, given))
        text = "" if given is None else self.text(given).strip()
        try:
            shlex.split(text)
        except ValueError:
            raise Unusable("Its command has an unclosed quote.") from None
        return text

    def _health_check(self, check: dict[str, Any]) -> str:
        test = check.get("test") or ["NONE"]
        kind, *words = map(self.text, test if isinstance(test, list) else ["CMD-SHELL", test])
        command = shlex.join(words) if kind == "CMD" else " ".join(words) if kind == "CMD-SHELL" else ""
        # To MySQL, localhost is its socket, on which it answers while it is still setting itself up.
        return command.replace("localhost", "127.0.0.1") if re.match(r"(mysql|mariadb-)admin", command) else command

    def environment(self, service: dict[str, Any]) -> dict[str, str]:
        env, named = dict[str, str](), service.get("env_file") or []
        for each in named if isinstance(named, list) else [named]:
            path = self.text(each.get("path") if isinstance(each, dict) else each)
            if (values := self._env_file(path)) is None and table_at(each).get("required") != "false":
                raise Unusable(f"It needs {one_line(path)}, which git does not track. {BY_HAND}")
            # A project's one .env also has the application's own settings.
            env |= {name: value for name, value in (values or {}).items() if SERVER_VARIABLES.match(name)}
        for name, value in expect(dict, _as_table(service.get("environment"))).items():
            if value is not None or name in self.variables:
                env[name] = self.variables[name] if value is None else self.text(value)
        return env

    def _env_file(self, name: str) -> dict[str, str] | None:
        """Only a file that git tracks is read, because its values go into pibox.toml."""
        path = posixpath.normpath(posixpath.join(self.folder, name))
        if not (path.isprintable() and self.files.has(path) and self.files.is_tracked(path)):
            return None
        values = dotenv_values(stream=io.StringIO(self.files.text(path)), interpolate=False)
        return {name: value or "" for name, value in values.items()}

    def text(self, given: object) -> str:
        """Fills in the variables, from their defaults and from a .env that git tracks."""

        def value(found: re.Match[str]) -> str:
            name, operator = found[1] or found[2], found[3] or ""
            if not name:
                return "$"
            known = self.variables.get(name)
            is_set = bool(known) if ":" in operator else known is not None
            if operator.endswith("+"):
                return found[4] if is_set else ""
            if not (is_set or operator.endswith("-")):
                raise Unusable(f"It needs the variable {name}, which no tracked .env has. {BY_HAND}")
            return str(known) if is_set else found[4]

        if "$" in VARIABLE.sub("", expect(str, given)).replace("$(", "").replace("$ ", "").rstrip("$"):
            raise Unusable(f"It has a variable that pibox cannot work out. {BY_HAND}")
        return VARIABLE.sub(value, expect(str, given))


def _mounted_files(service: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yields the source and the target of each path of the host, apart from the server's own data."""
    for mount in service["volumes"] if isinstance(service.get("volumes"), list) else ():
        source, target, *_ = f"{mount}:".split(":") if isinstance(mount, str) else _ends_of(mount)
        if source.startswith((".", "/", "~", "$")) and target and not re.search(r"/data|/var/lib/", target):
            yield source, target


def _ends_of(mount: object) -> tuple[str, str]:
    source, target = (table_at(mount).get(key) for key in ("source", "target"))
    return (source, target) if isinstance(source, str) and isinstance(target, str) else ("", "")


def _as_table(environment: object) -> object:
    if not isinstance(environment, list):
        return environment or {}
    pairs = (str(each).partition("=") for each in environment)
    return {name: value if equals else None for name, equals, value in pairs}


def _merged(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    both = earlier | later
    if earlier.get("environment") and later.get("environment"):
        both["environment"] = table_at(_as_table(earlier["environment"])) | table_at(_as_table(later["environment"]))
    return both
