"""A machine that records each command, and answers `docker` from objects in memory. Other programs really run."""

import csv
import hashlib
import itertools
import json
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

from pibox.machine import Machine

INFO = {"ServerVersion": "28.5.2", "OperatingSystem": "Debian", "Architecture": "x86_64", "Name": "laptop"}
BASE_DIGEST = "sha256:" + "b" * 64
INIT = 2**22 + 1  # higher than any real process id


class Refused(Exception):
    """What the engine writes to stderr when it exits with 1."""


class FakeMachine(Machine):
    ids = (1000, 1000)

    def __init__(self):
        self.engine = FakeEngine()
        self.commands = []

    def run(self, command, *, stdin=b"", timeout):
        self.commands.append(list(command))
        if command[0] != "docker":
            return super().run(command, stdin=stdin, timeout=timeout)
        try:
            return subprocess.CompletedProcess(command, 0, self.engine.answer(*command[1:]).encode(), b"")
        except Refused as refusal:
            stderr, *stdout = refusal.args
            return subprocess.CompletedProcess(command, 1, "".join(stdout).encode(), stderr.encode())

    @contextmanager
    def running(self, command, *, timeout):
        yield lambda: self.run(command, timeout=timeout)


class FakeEngine:
    """Every `pibox:TAG` image counts as built. Containers are kept in the form that `docker inspect` prints."""

    def __init__(self):
        self.info = dict(INFO)
        self.containers, self.volumes, self.networks = [], {}, {}
        self.events = []  # such as ("start", NAME), for each change to a container
        self.work = {}  # the command that someone runs in a container, by the container's id
        self.lost_mounts = set()  # as (container id, path)
        self.drops_nested_mounts = False
        self.refuses_start = lambda container: False
        self.report = {"changes": [], "notes": [], "problems": []}
        self._numbers = itertools.count(1)

    def container(self, name):
        return next((each for each in self.containers if name in (each["Id"], each["Name"][1:])), None)

    def answer(self, *words):
        words = [word for word in words if word != "--"]
        name = "_".join(words[:2]) if words[0] in ("container", "image", "volume", "network") else words[0]
        arguments = words[1 + name.count("_") :]
        # No option of pibox's takes a separate value before the first other argument.
        flags = list(itertools.takewhile(lambda word: word.startswith("-"), arguments))
        options = {}
        for flag, _, value in (flag.lstrip("-").partition("=") for flag in flags):
            options.setdefault(flag, []).append(value)
        return getattr(self, f"_{name}")(options, *arguments[len(flags) :]) or ""

    def _info(self, _):
        return json.dumps(self.info)

    def _version(self, *_):
        return self.info["ServerVersion"]

    def _image_inspect(self, _, *names):
        return _inspected(_image, names)

    def _container_inspect(self, _, *names):
        return _inspected(self.container, names)

    def _volume_inspect(self, _, *names):
        return _inspected(self.volumes.get, names)

    def _network_inspect(self, _, *names):
        return _inspected(self.networks.get, names)

    def _volume_create(self, options, name):
        self.volumes.setdefault(name, {"Name": name, "Labels": _pairs(options.get("label", []))})

    def _network_create(self, options, name):
        self.networks[name] = {"Name": name, "Labels": _pairs(options.get("label", []))}

    def _volume_ls(self, options):
        labels = [each.removeprefix("label=") for each in options.get("filter", [])]
        return "\n".join(name for name, volume in self.volumes.items() if set(labels) <= set(volume["Labels"]))

    def _volume_rm(self, _, *names):
        for name in names:
            if any(mount.get("Name") == name for each in self.containers for mount in each["Mounts"]):
                raise Refused("volume is in use")
            del self.volumes[name]

    def _network_rm(self, _, name):
        del self.networks[name]

    def _ps(self, options):
        kind, _, wanted = options["filter"][0].partition("=")

        def matches(container):
            if kind == "volume":
                return any(mount.get("Name") == wanted for mount in container["Mounts"])
            return _pairs([wanted]).items() <= container["Config"]["Labels"].items()

        listed = (each for each in self.containers if "all" in options or each["State"]["Running"])
        return "\n".join(each["Id"] for each in listed if matches(each))

    def _create(self, options, image, *command):
        (name,) = options["name"]
        if self.container(name):
            raise Refused(f"the name {name} is in use")
        filed = [line for file in options.get("env-file", []) for line in Path(file).read_text().splitlines()]
        container = {
            "Id": hashlib.sha256(str(next(self._numbers)).encode()).hexdigest(),
            "Name": f"/{name}",
            "Image": image,
            "State": {"Status": "created", "Running": False, "Pid": INIT, "StartedAt": ""},
            "Config": {
                "Labels": _pairs(options.get("label", [])),
                "Env": [*filed, *options.get("env", [])],
                "WorkingDir": options.get("workdir", [""])[0],
                "Cmd": list(command),
            },
            "HostConfig": {
                "NetworkMode": options.get("network", ["bridge"])[0],
                "CapAdd": options.get("cap-add", []),
                "CapDrop": options.get("cap-drop", []),
                "SecurityOpt": options.get("security-opt", []),
                "Options": options,
            },
            "Mounts": [self._mount(text) for text in options.get("mount", [])],
        }
        self.containers.append(container)
        self.events.append(("create", name))
        return container["Id"]

    def _mount(self, text):
        fields = _pairs(next(csv.reader([text])))
        mount = {"Type": fields["type"], "Source": fields["source"], "Destination": fields["target"]}
        if fields["type"] == "volume":
            self._volume_create({}, fields["source"])
            mount["Name"] = fields["source"]
        return mount | {"RW": fields.get("readonly") != "true"}

    def _run(self, options, *arguments):
        assert "detach" in options, "the fake engine runs no program"
        self._start({}, self._create(options, *arguments))

    def _change(self, event, name, status):
        container = self.container(name)
        container["State"] |= {"Status": status, "Running": status != "exited"}
        self.events.append((event, container["Name"][1:]))
        return container

    def _start(self, _, name):
        if self.refuses_start(self.container(name)):
            raise Refused("the container cannot start")
        container = self._change("start", name, "running")
        container["State"]["StartedAt"] = str(next(self._numbers))
        self.lost_mounts = {(owner, path) for owner, path in self.lost_mounts if owner != container["Id"]}
        if self.drops_nested_mounts:
            folder = container["Config"]["WorkingDir"]
            nested = (each["Destination"] for each in container["Mounts"])
            self.lost_mounts |= {(container["Id"], path) for path in nested if path.startswith(f"{folder}/")}

    def _stop(self, _, name):
        self.work.pop(self._change("stop", name, "exited")["Id"], None)

    def _pause(self, _, name):
        self._change("pause", name, "paused")

    def _unpause(self, _, name):
        self._change("unpause", name, "running")

    def _rename(self, _, name, new):
        self.container(name)["Name"] = f"/{new}"

    def _container_rm(self, _, *names):
        for container in map(self.container, names):
            self.containers.remove(container)
            self.events.append(("remove", container["Name"][1:]))

    def _top(self, _, name, *__):
        rows = ["PID PPID COMMAND", f"{INIT} 1 tini -- /bin/sleep infinity", f"2 {INIT} /bin/sleep infinity"]
        work = self.work.get(self.container(name)["Id"])
        return "\n".join([*rows, *([f"3 1 {work}"] if work else [])])

    def _exec(self, _, name, *command):
        container = self.container(name)
        if container["State"]["Status"] != "running":
            raise Refused(f"the container {name} is not running")
        if command[0] == "/opt/pibox/bin/enter":
            command = command[2:]
        match command:
            case ("/opt/pibox/bin/converge", "apply" | "plan") | ("/bin/cat", "/dev/shm/pibox/started"):
                return json.dumps(self.report)
            case ("cat", "/proc/self/mountinfo"):
                paths = (each["Destination"] for each in container["Mounts"])
                kept = (path for path in paths if (container["Id"], path) not in self.lost_mounts)
                return "\n".join("1 1 0:1 / " + path.replace(" ", r"\040") + " rw" for path in kept)
            case ("/opt/pibox/bin/relay", "--taken"):
                return ""
        raise AssertionError(f"the fake engine does not know {command}")


def _image(name):
    if name.startswith("node:"):
        return {"Id": "sha256:" + "a" * 64, "RepoTags": [name], "RepoDigests": [f"node@{BASE_DIGEST}"]}
    if re.fullmatch(r"pibox:\S+", name):
        return {"Id": f"sha256:{hashlib.sha256(name.encode()).hexdigest()}", "RepoTags": [name]}
    return None


def _inspected(find, names):
    found = [each for each in map(find, names) if each]
    if len(found) < len(names):
        raise Refused("no such object", json.dumps(found))
    return json.dumps(found)


def _pairs(texts):
    return dict(text.partition("=")[::2] for text in texts)
