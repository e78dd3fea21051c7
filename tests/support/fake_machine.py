"""A machine that records each command, and has an engine in memory. Programs other than `docker` really run.

A volume is a folder, and a helper container's command really runs on that folder.
"""

import csv
import hashlib
import io
import itertools
import json
import re
import shutil
import socket
import sys
import tarfile
import threading
from contextlib import suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from pibox.core import resources
from pibox.core.paths import BOX_HOME
from pibox.core.process import Done
from pibox.features.credentials import keys
from pibox.system.engine.labels import PROTOCOL
from pibox.system.machine import Machine
from pibox_entry import protocol

INFO = {"ServerVersion": "28.5.2", "OperatingSystem": "Debian", "Architecture": "x86_64", "Name": "laptop"}
BASE_DIGEST = "sha256:" + "b" * 64
# FOLDERS ARGUMENT...: pibox_entry, with a real folder in place of each of a helper's mounts.
ENTRY = f"""
import json, sys; sys.path.append({str(resources.ENTRY.parent)!r})
from pibox_entry import __main__ as entry, privilege
real = json.loads(sys.argv[1])
privilege.HOME, privilege.become_user, answer = real[privilege.HOME], lambda: None, entry.answer

def with_real_folders(name, arguments):
    if "folders" not in arguments:
        return answer(name, arguments)
    result = answer(name, dict(folders=[real.get(each, "/absent") for each in arguments["folders"]]))["result"]
    return dict(result=result and [each for each in arguments["folders"] if real.get(each) in result])

entry.answer = with_real_folders
entry.main(*sys.argv[2:])
"""
NO_REPORT = {"changes": [], "notes": [], "problems": []}
# What pibox_entry would answer, where that needs pi or a real box.
CANNED = {
    "converge.plan-start": NO_REPORT,
    "converge.git": None,
    **dict.fromkeys(("in-place.listing", "in-place.pack", "in-place.adopt")),
    "keys.stored": keys.NOTHING,
    "transfer.rehearse": None,
}
# The shell scripts that pibox runs in a container. The fake refuses any other, so that a new one is noticed.
SCRIPTS = ("until [ -e ", "ls /var/tmp/pibox-created", "cat /opt/pibox/note/", "cd /dev/shm/gateway", "for socket in")
IMAGE_LABELS = {"dev.pibox.image": "1", PROTOCOL: str(protocol.NUMBER)}
NUMBERS = itertools.count(1)
INIT = 2**22 + 1  # higher than any real process id


class Refused(Exception):
    """The engine's error message."""

    status = 409


class NoSuchObject(Refused):
    status = 404


class FakeMachine(Machine):
    ids = (1000, 1000)

    def __init__(self, folder):
        self.engine = FakeEngine(folder)
        self.commands = []  # an API request is recorded as ["api", METHOD, PATH]

    def run(self, command, *, stdin=b"", timeout, check=True):
        self.commands.append(list(command))
        if command[0] != "docker":
            return super().run(command, stdin=stdin, timeout=timeout, check=check)
        if _is_helper(command):
            return super().run(self._outside_a_container(command), stdin=stdin, timeout=timeout, check=check)
        try:
            self.engine.stdin = stdin if isinstance(stdin, bytes) else stdin.read()
            return Done(command, 0, self.engine.cli(*command[1:]).encode(), b"")
        except Refused as refusal:
            return Done(command, 1, b"", str(refusal).encode())

    def spawn(self, command, **options):
        if command[1:2] == ["inspect"]:  # with any engine's program, so that only pibox can tell them apart
            done = self.run(["docker", *command[1:]], timeout=60)
            return super().spawn(["sh", "-c", 'printf %s "$0"; exit $1', done.text, str(done.status)], **options)
        self.commands.append(list(command))
        if command[0] != "docker":
            return super().spawn(command, **options)
        if command[1] == "exec" and (service := next(filter(None, map(self.engine.service, command)), None)):
            is_ready = service["Name"].rpartition("-service-")[2] not in self.engine.unready
            return super().spawn(["sh", "-c", "true" if is_ready else "echo no response; exit 2"], **options)
        if _is_helper(command):
            return super().spawn(self._outside_a_container(command), **options)
        return super().spawn(["printf", "%s", self.engine.log if command[1] == "logs" else ""], **options)

    def _outside_a_container(self, command):
        helper = self.engine.container(self.engine.cli("create", *command[2:]))
        self.engine.cli("start", helper["Id"])
        volumes = (each for each in helper["Mounts"] if "Name" in each)
        real = {each["Destination"]: str(self.engine.folder_of(each["Name"])) for each in volumes}
        words = helper["Config"]["Cmd"][3:]
        if words[-1] in CANNED:
            return ["echo", json.dumps({"result": CANNED[words[-1]]})]
        if words[0] == protocol.PROGRAM:
            return [sys.executable, "-IS", "-c", ENTRY, json.dumps(real), *words[1:]]
        mounted = re.compile(rf"(?<![\w/])({'|'.join(map(re.escape, real))})(?![\w-])")
        return ["env", f"HOME={real[BOX_HOME]}", *(mounted.sub(lambda found: real[found[1]], word) for word in words)]

    def connect(self, command):
        ours, theirs = socket.socketpair()
        threading.Thread(target=_Api, args=(theirs, ("", 0), self), daemon=True).start()
        return ours


def _is_helper(command):
    return command[1] == "run" and any(word.startswith("--name=pibox-helper-") for word in command)


class _Api(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = re.sub(r"^/v[\d.]+", "", unquote(url.path))
        self.server.commands.append(["api", self.command, path])
        try:
            given = dict(parse_qsl(url.query)) | json.loads(body or "{}")
            status, content = 200, self.server.engine.request(self.command, path, given)
        except Refused as refusal:
            status, content = refusal.status, {"message": str(refusal)}
        except Exception as error:  # or pibox would wait for an answer
            status, content = 500, {"message": f"the fake engine failed: {error!r}"}
        text = json.dumps(content).encode()
        self.send_response_only(status)
        self.send_header("Api-Version", "1.51")
        self.send_header("Content-Length", str(len(text)))
        with suppress(BrokenPipeError):  # pibox has given up waiting
            self.end_headers()
            self.wfile.write(text)

    do_GET = do_POST = do_DELETE = answer


class FakeEngine:
    """Every `pibox:TAG` image counts as built. Containers are kept in the form that `docker inspect` prints."""

    def __init__(self, folder):
        self.folder, self.info = folder, dict(INFO)
        self.created = []  # every container that there has been
        self.untagged = []
        self.with_token = []  # the packages that npm was given a token for
        self.newest_version, self.log, self.stdin = "1.0.0", "", b""
        self.containers, self.volumes, self.networks = [], {}, {}
        self.events = []  # such as ("start", NAME), for each change to a container
        self.work = {}  # the command that someone runs in a container, by the container's id
        self.lost_mounts = set()  # as (container id, path)
        self.drops_nested_mounts = False
        self.pulled = {}  # the id of each service's image, by its name. No registry has one named `missing`
        self.published = {}  # the digest that a registry has for a name. Any other image has none
        self.declared = {}  # the VOLUME folders of those images
        self.absent = set()  # images that neither the engine nor a registry has
        self.stop_times = {}  # the seconds that a service takes to stop, by its name in the config
        self.unready, self.crashing = set(), set()  # services, by their names in the config
        self.refuses_start = lambda container: False
        self.report = dict(NO_REPORT)

    def container(self, name):
        return next((each for each in self.containers if name in (each["Id"], each["Name"][1:])), None)

    def service(self, name):
        found = self.container(name)
        return found if found and "unless-stopped" in found["HostConfig"]["Options"].get("restart", ()) else None

    def folder_of(self, volume):
        (self.folder / volume).mkdir(parents=True, exist_ok=True)
        return self.folder / volume

    def cli(self, command, *arguments):
        # No option of pibox's takes a separate value before the first other argument.
        flags = list(itertools.takewhile(lambda word: word.startswith("-"), arguments))
        options = {}
        for flag, _, value in (flag.lstrip("-").partition("=") for flag in flags):
            options.setdefault(flag, []).append(value)
        return getattr(self, f"_{command}")(options, *arguments[len(flags) :]) or ""

    def request(self, method, path, given):
        match method, *path.split("/")[1:]:
            case "GET", "_ping" | "info":
                return self.info
            case "GET", "images", first, *rest, "json":
                name = "/".join([first, *rest])
                digests = [f"{name}@{self.pulled.get(name)}"] if name in self.published else []
                pulled = name in self.pulled and {"Id": self.pulled[name], "RepoTags": [name], "RepoDigests": digests}
                pulled = pulled and pulled | {"Config": {"Volumes": dict.fromkeys(self.declared.get(name, ()))}}
                return _found(None if name in self.absent else pulled or _image(name))
            case "GET", "images", "json":
                return []
            case "POST", "images", _, "tag":
                pass
            case "DELETE", "images", name:
                self.untagged.append(name)
            case "GET", "system", "df":
                return {"Volumes": []}
            case "GET", "networks":
                return list(self.networks.values())
            case "GET", "containers", "json":
                return self._list(json.loads(given["filters"])) if "filters" in given else self.containers
            case "GET", "containers", name, "json":
                return _found(self.container(name))
            case "GET", "containers", name, "top":
                return {"Processes": self._processes(name)}
            case "POST", "containers", name, "rename":
                self.container(name)["Name"] = f"/{given['name']}"
            case "POST", "containers", name, "stop":
                state, service = self.container(name)["State"], self.container(name)["Name"].rpartition("-service-")[2]
                is_killed = state["Running"] and self.stop_times.get(service, 0) > int(given.get("t", 10))
                self.cli("stop", name)
                self.container(name)["State"]["ExitCode"] = 137 if is_killed else 0
            case "POST", "containers", name, action:
                self.cli(action, name)
            case "DELETE", "containers", name:
                _found(self.container(name))
                if any(self.service(each["Id"]) and self._network_owner(each) == name for each in self.containers):
                    raise Refused("it has dependent containers")  # as on Podman
                if any(f"container:{name}" in each["HostConfig"]["Options"].get("pid", ()) for each in self.containers):
                    raise Refused("it has dependent containers")
                self.events.append(("remove", self.container(name)["Name"][1:]))
                self.containers.remove(removed := self.container(name))
                for mount in removed["Mounts"] if given.get("v") == "True" else ():
                    if mount["IsAnonymous"] and not self._list({"volume": [mount["Name"]]}):
                        self._delete_volume(mount["Name"])
            case "GET", "volumes":
                return {"Volumes": list(self.volumes.values())}
            case "POST", kind, "create":
                getattr(self, kind).setdefault(given["Name"], {"Name": given["Name"], "Labels": given["Labels"]})
            case "GET", "volumes" | "networks" as kind, name:
                return _found(getattr(self, kind).get(name))
            case "DELETE", kind, name:
                if self._list({"volume": [name]}):
                    raise Refused("volume is in use")
                self._delete_volume(name) if kind == "volumes" else self.networks.pop(name)
            case _:
                raise Refused(f"the fake engine does not know {method} {path}")
        return {}

    def _delete_volume(self, name):
        del self.volumes[name]
        shutil.rmtree(self.folder_of(name))

    def _cp(self, _, destination):
        self.events.append(("copy", _found(self.container(destination.removesuffix(":/")))["Name"][1:]))

    def _logs(self, *_):
        return self.log

    def _pull(self, _, name):
        if name == "missing" or name in self.absent:
            raise Refused("pull access denied")
        if not _image(name):
            newest = self.published.get(name) or f"sha256:{hashlib.sha256(name.encode()).hexdigest()}"
            self.pulled[name] = name.partition("@")[2] or newest

    def _network_owner(self, container):
        return container["HostConfig"]["NetworkMode"].partition("container:")[2]

    def _version(self, *_):
        return self.info["ServerVersion"]

    def _image(self, _, inspect, id_only, name):
        return self.request("GET", f"/images/{name}/json", {})["Id"]

    def _container(self, _, inspect, *names):
        return json.dumps([_found(self.container(name)) for name in names])

    def _inspect(self, _, *names):
        return json.dumps([self.container(name) or self.request("GET", f"/images/{name}/json", {}) for name in names])

    def _list(self, filters):
        def matches(container):
            if "volume" in filters:
                return any(mount.get("Name") == filters["volume"][0] for mount in container["Mounts"])
            name, has_value, value = filters["label"][0].partition("=")
            labels = container["Config"]["Labels"]
            return name in labels and (not has_value or labels[name] == value)

        return list(filter(matches, self.containers))

    def _create(self, options, image, *command):
        (name,) = options["name"]
        if self.container(name):
            raise Refused(f"the name {name} is in use")
        filed = [line for file in options.get("env-file", []) for line in Path(file).read_text().splitlines()]
        container = {
            "Id": hashlib.sha256(str(next(NUMBERS)).encode()).hexdigest(),
            "Name": f"/{name}",
            "Image": (_image(image) or {"Id": image})["Id"],
            "ImageID": image,
            "State": {"Status": "created", "Running": False, "Pid": INIT, "StartedAt": "0001-01-01T00:00:00Z"},
            "NetworkSettings": {},
            "Config": {
                "Labels": (_image(image) or {}).get("Labels", {}) | _pairs(options.get("label", [])),
                "Env": [*filed, *options.get("env", [])],
                "WorkingDir": options.get("workdir", [""])[0],
                "Cmd": list(command),
                "StopTimeout": next(map(int, options.get("stop-timeout", ())), None),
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
        self.created.append(container)
        self.events.append(("create", name))
        return container["Id"]

    def _mount(self, text):
        fields = _pairs(next(csv.reader([text])))
        is_anonymous = "source" not in fields
        fields.setdefault("source", hashlib.sha256(str(next(NUMBERS)).encode()).hexdigest())
        mount = {"Type": fields["type"], "Source": fields["source"], "Destination": fields["target"]}
        if fields["type"] == "volume":
            self.volumes.setdefault(fields["source"], {"Name": fields["source"], "Labels": {}})
            mount["Name"] = fields["source"]
        return mount | {"RW": fields.get("readonly") != "true", "IsAnonymous": is_anonymous}

    def _run(self, options, *arguments):
        self._start({}, name := self._create(options, *arguments))
        if "detach" in options:
            return name
        self.containers.remove(self.container(name))
        return json.dumps(self._resolved()) if options["name"][0].startswith("pibox-lock-") else "v24.0.0"

    def _resolved(self):
        """Every package has the newest version, and no dependencies. One of @private needs a token."""
        with tarfile.open(fileobj=io.BytesIO(self.stdin)) as tar:
            requests = json.load(tar.extractfile("requests/requests.json"))
            has_token = b"_authToken" in tar.extractfile("secret/npmrc").read()
        self.with_token += requests if has_token else []
        if refused := [name for name, each in requests.items() if "@private/" in str(each["spec"]) and not has_token]:
            return {name: {"error": {"code": "E404", "message": "Not Found"}} for name in refused}
        found = {name: {"name": name, "version": self.newest_version} for name in requests}
        return {
            name: each | ({"integrity": "sha512-x"} if requests[name]["spec"] else {}) for name, each in found.items()
        }

    def _change(self, event, name, status):
        container = self.container(name)
        container["State"] |= {"Status": status, "Running": status != "exited"}
        self.events.append((event, container["Name"][1:]))
        return container

    def _start(self, _, name):
        if self.refuses_start(self.container(name)):
            raise Refused("the container cannot start")
        if self.service(name) and not self.container(self._network_owner(self.container(name)))["State"]["Running"]:
            raise Refused("cannot join the network of a container that is not running")
        for guard in self.container(name)["HostConfig"]["Options"].get("pid", ()):
            if not _found(self.container(guard.removeprefix("container:")))["State"]["Running"]:
                raise Refused("cannot join the processes of a container that is not running")
        container = self._change("start", name, "running")
        container["RestartCount"] = 3 if container["Name"].rpartition("-service-")[2] in self.crashing else 0
        container["State"]["StartedAt"] = datetime.fromtimestamp(next(NUMBERS), UTC).isoformat()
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

    def _processes(self, name):
        rows = [[str(INIT), "1", "/bin/sleep infinity"]]
        work = self.work.get(self.container(name)["Id"])
        return [*rows, *([["3", "1", work]] if work else [])]

    def _exec(self, _, name, *command):
        container = _found(self.container(name))
        if container["State"]["Status"] != "running":
            raise Refused(f"the container {name} is not running")
        if command[0] == "/opt/pibox/bin/enter":
            command = command[2:]
        match command:
            case (protocol.PROGRAM, *_) if container["Config"]["Labels"].get(PROTOCOL) != str(protocol.NUMBER):
                raise AssertionError(f"{name} has no {protocol.PROGRAM}")
            case (protocol.PROGRAM, protocol.CALL, "converge.apply" | "converge.plan"):
                return json.dumps({"result": self.report}) + "\n"
            case (protocol.PROGRAM, protocol.CALL, called):
                return json.dumps({"result": CANNED[called]}) + "\n"
            case ("/bin/cat", "/dev/shm/pibox/started"):
                return json.dumps(self.report)
            case ("stat", _, "/dev/shm/pibox/started"):
                return container["Config"]["Labels"]["dev.pibox.user"].replace(":", " ")
            case ("/usr/bin/python3", "-IS", "-c", _):  # a script about git, which finds nothing wrong
                return "{}"
            case ("cat", "/proc/self/mountinfo"):
                paths = (each["Destination"] for each in container["Mounts"])
                kept = (path for path in paths if (container["Id"], path) not in self.lost_mounts)
                return "\n".join("1 1 0:1 / " + path.replace(" ", r"\040") + " rw" for path in kept)
            case ("/opt/pibox/bin/gateway", "load"):
                with tarfile.open(fileobj=io.BytesIO(self.stdin)) as archive:
                    files = {each.name: archive.extractfile(each).read().decode() for each in archive if each.isfile()}
                container["Loaded"] = container.get("Loaded", {}) | files
                return ""
            case ("sh", "-c", _, "sh", path) if path.startswith("/dev/shm/gateway/"):
                return container.get("Loaded", {}).get(path.rpartition("/")[2], "")
            case ("sh", "-c", script) if script.startswith(SCRIPTS):
                return ""
            case ("/bin/sh", "-c", script, line) if script.endswith(">/etc/hosts"):
                container["Hosts"] = line
                return ""
            case ("/opt/pibox/bin/relay", "--taken"):
                return ""
        raise AssertionError(f"the fake engine does not know {command}")


def _image(name):
    if name.startswith("node:"):
        return {"Id": "sha256:" + "a" * 64, "RepoTags": [name], "RepoDigests": [f"node@{BASE_DIGEST}"]}
    if not name.startswith(("pibox:", "sha256:")):
        return None
    tags = [name] if name.startswith("pibox:") else []
    image_id = f"sha256:{hashlib.sha256(name.encode()).hexdigest()}" if tags else name
    return {"Id": image_id, "RepoTags": tags, "RepoDigests": [], "Labels": IMAGE_LABELS | {"dev.pibox.home": image_id}}


def _found(details):
    if details is None:
        raise NoSuchObject("no such object")
    return details


def _pairs(texts):
    return dict(text.partition("=")[::2] for text in texts)
