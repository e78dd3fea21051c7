"""Reads devcontainer.json. Nothing in it that reaches outside the container is taken over, except for the ports."""

import io
import os
import posixpath
import re
import shlex
from typing import Any

from dockerfile_parse import DockerfileParser

from pibox.features.projects.detection.compose import ComposeFile
from pibox.features.projects.detection.files import ProjectFiles
from pibox.features.projects.detection.findings import (
    CONDA_NAMES,
    Findings,
    Unusable,
    Wanted,
    add_variable,
    conda_version,
    expect,
    one_line,
    table_at,
)

NOT_SETTINGS = ("$schema", "name")
REASONS = {
    ("mounts", "workspaceMount"): "A repository cannot choose what is mounted. If you want that, add it to box.mounts.",
    ("privileged", "capAdd", "securityOpt"): "A box never gets more privileges.",
    ("initializeCommand",): "It would run on your machine, outside the box.",
    ("postStartCommand", "postAttachCommand"): "pibox runs no command at each start. A server belongs in [services].",
    ("service", "runServices"): "pibox takes the databases of the Compose file, if there is one.",
    ("remoteUser", "containerUser", "updateRemoteUserUID"): "In a box, everything runs with your own user id.",
    ("workspaceFolder",): "A box has the project at the same path as your machine.",
    ("hostRequirements",): "pibox does not check the machine. To give the box a GPU, set box.gpus.",
    ("secrets",): "A repository cannot ask for your variables. Name those that you want in box.pass_env.",
    ("customizations", "extensions", "settings", "portsAttributes", "otherPortsAttributes"): "It is for an editor.",
}
IN_EVERY_BOX = ("common-utils", "git", "git-lfs", "sshd")
COMMAND_KEYS = ("onCreateCommand", "updateContentCommand", "postCreateCommand")  # in the order in which they run
WORKSPACE = "${containerWorkspaceFolder}"
OWN_FOLDERS = r"(?<![\w./-])(/workspaces?|/home/(vscode|node|codespace))(?![\w.-])"
OTHER_FOLDER = r"^/(?!(usr|opt|etc|bin|dev|tmp|var/tmp)/)[\w.-]+/"  # such as a volume's, which a box could not create
STARTS = r"(?m)(^|[;&|(]|\bthen\b|\bdo\b)[ \t]*"
INSTALLS_HOOKS = r"((uv|poetry) run |uvx |npx )?(pre-commit|prek|lefthook) install(?!-)"
OBSTACLES = {
    INSTALLS_HOOKS: "A box cannot write git's hooks. Install them on your own machine.",
    r"\$\{(localEnv|env):": "It uses a variable of your machine, which a repository cannot ask for.",
    r"\$\{(containerEnv:|(local|container)Workspace|devcontainerId)": "Only a dev container has its variables.",
    rf"{STARTS}(sudo|apt|apt-get) |--with-deps": "It needs root, which a box lacks. Use image.apt or image.run.",
    rf"{STARTS}(mise|asdf|nvm|pyenv|rustup) ": "It needs a version manager. The box gets its tools from [tools].",
    rf"{STARTS}docker[ -]": "It needs Docker. Set box.docker = true, and add the command to box.on_create.",
    r"/dev/tty\b|\bread (-\w+ )*-\w*p\b": "It asks a question, which nobody can answer while a box starts.",
    OWN_FOLDERS: "It names a folder of the dev container. Add the command for a box to box.on_create.",
}
SCRIPT_LIMIT = 10
IMAGE_KEYS = ("image", "build", "dockerFile", "context")
OTHER_SYSTEMS = re.compile(
    r"(?<![a-z])(alpine|fedora|centos|ubi\d|rockylinux|almalinux|archlinux|opensuse|amazonlinux|oraclelinux|wolfi"
    r"|chainguard|nixos|busybox|distroless|azurelinux|mariner|nanoserver|windowsservercore)(?![a-z])"
)
SURELY_DEBIAN = re.compile(
    r"debian|ubuntu|bullseye|bookworm|trixie|jammy|noble|/devcontainers/|^(node|python|golang|rust|ruby)(:|$)"
)
LANGUAGES = {"python": "python", "go": "go", "golang": "go"}
LANGUAGES |= dict.fromkeys(("node", "javascript-node", "typescript-node"), "nodejs")
NOT_DEBIAN = "A box needs Debian or Ubuntu, so it gets the default base."


def read(files: ProjectFiles, found: Findings) -> None:
    nested = (f".devcontainer/{folder}/devcontainer.json" for folder in files.folders(".devcontainer"))
    places = iter([".devcontainer/devcontainer.json", ".devcontainer.json", *nested])
    for file in places:
        if (content := files.commented_json(file)) is not None:
            _read(files, found, file, {key: value for key, value in content.items() if value not in (None, "", [], {})})
            for other in filter(files.has, places):
                found.skip(other, "", f"pibox reads one devcontainer.json, and took {file}.")


def _read(files: ProjectFiles, found: Findings, file: str, content: dict[str, Any]) -> None:
    if "dockerComposeFile" in content:
        with found.trying(file, "dockerComposeFile"):
            content = _with_compose(files, found, file, content)
    own_folder = _own_folder(content)
    _read_image(files, found, file, content)
    _read_commands(files, found, file, content, own_folder)
    done = (*NOT_SETTINGS, *IMAGE_KEYS, *COMMAND_KEYS, "dockerComposeFile")
    for key in (key for key in content if key not in done):
        with found.trying(file, key):
            if key == "features":
                _add_features(found, file, expect(dict, content[key]))
            elif key in ("forwardPorts", "appPort"):
                _add_ports(found, file, key, content[key])
            elif key in ("containerEnv", "remoteEnv"):
                overridden = content.get("remoteEnv") if key == "containerEnv" else None
                _add_variables(found, file, key, expect(dict, content[key]), overridden, own_folder)
            elif key == "runArgs":
                _add_run_arguments(found, file, expect(list, content[key]))
            else:
                reasons = (reason for keys, reason in REASONS.items() if key in keys)
                raise Unusable(next(reasons, "pibox has no such setting."))


def _own_folder(content: dict[str, Any]) -> str:
    """Returns a pattern for the path at which the dev container has the project."""
    path = content.get("workspaceFolder")
    is_plain = isinstance(path, str) and re.fullmatch(r"(/[\w.-]+)+/?", path)
    return rf"(?<![\w./-]){re.escape(str(path).rstrip('/'))}(?![\w.-])" if is_plain else "(?!)"


def _with_compose(files: ProjectFiles, found: Findings, file: str, content: dict[str, Any]) -> dict[str, Any]:
    """Adds the databases. Returns the content with the image and the variables of the container's own service."""
    given = content["dockerComposeFile"]
    names = [_in_workspace(files, file, each) for each in (given if isinstance(given, list) else [given])]
    if missing := [name for name in names if not files.has(name)]:
        raise Unusable(f"There is no file {one_line(missing[0])}.")
    compose = ComposeFile(files, found, names)
    compose.add_services(but=content.get("service"))
    service, own = compose.services.get(str(content.get("service")), ("", {}))[1], dict[str, Any]()
    with found.trying(file, "the image of its service"):
        if build := service.get("build"):
            build = build if isinstance(build, dict) else {"context": build}
            context = posixpath.join("${localWorkspaceFolder}", compose.folder, compose.text(build.get("context", ".")))
            dockerfile = posixpath.join(context, compose.text(build.get("dockerfile", "Dockerfile")))
            own["build"] = build | {"context": context, "dockerfile": dockerfile}
        elif "image" in service:
            own["image"] = compose.text(service["image"])
    with found.trying(file, "the variables of its service"):
        own["containerEnv"] = compose.environment({"environment": service.get("environment")})
        own["containerEnv"] |= table_at(content, "containerEnv")
    return {key: value for key, value in (content | own).items() if key != "service"}


def _add_features(found: Findings, file: str, features: dict[str, Any]) -> None:
    for feature, given in features.items():
        name = feature.partition("@")[0].rpartition("/")[2].partition(":")[0].lower()
        options = given if isinstance(given, dict) else {"version": given} if isinstance(given, str) else {}
        if given is False or options.get("version") == "none":
            continue
        with found.trying(file, f"the feature {feature}"):
            if name.startswith("docker"):
                found.set(file, ("box", "docker"), True)
                continue
            if feature.startswith(".") or name not in (*CONDA_NAMES, *IN_EVERY_BOX):
                raise Unusable("pibox runs no feature's script. Add what it installs to [tools] or image.apt.")
            if name not in IN_EVERY_BOX:
                _add_feature(found, file, CONDA_NAMES[name], options)


def _add_feature(found: Findings, file: str, tool: str, options: dict[str, Any]) -> None:
    version = options.get("version", "lts")
    if version in ("os-provided", "system") or conda_version(tool, version) == "*":
        found.need(file, tool)  # so that the range in the project's own manifest counts
    else:
        found.choose(file, tool, conda_version(tool, version))
    if others := [name for name, value in options.items() if name != "version" and value not in (False, "none", "")]:
        found.skip(
            file,
            f"the options of {tool} ({', '.join(others)})",
            f"pibox installs {tool} from conda-forge, with no options.",
        )


def _add_ports(found: Findings, file: str, key: str, ports: Any) -> None:
    for port in ports if isinstance(ports, list) else [ports]:
        with found.trying(file, f"{key}: {port}"):
            text = str(port).strip()
            if key == "forwardPorts":
                host, _, text = text.rpartition(":")
                if host.isdecimal():
                    raise Unusable('forwardPorts takes no pair of ports. Add "HOST_PORT:BOX_PORT" to box.ports.')
                if host not in ("", "localhost", "127.0.0.1", *found.services):
                    raise Unusable("It is a port of another container. Add that one to [services], and then the port.")
            if re.fullmatch(r"[1-9]\d{0,4}", text, re.ASCII) and int(text) < 1024:
                raise Unusable(f'Only root may open it on your machine. Add "8{text:0>3}:{text}" to box.ports.')
            found.set(file, ("box", "ports"), int(text) if re.fullmatch(r"\d{1,5}", text, re.ASCII) else text)


def _add_variables(
    found: Findings, file: str, key: str, variables: dict[str, Any], overridden: object, own_folder: str
) -> None:
    for name, value in variables.items():
        if isinstance(overridden, dict) and name in overridden:
            continue
        with found.trying(file, f"{key}.{name}"):
            if name == "PATH":
                raise Unusable("To add a folder to PATH, use image.path.")
            if re.search(r"\$\{(localEnv|env):", str(value)):
                raise Unusable("A repository cannot ask for your variables. If you want that, use box.pass_env.")
            if "${" in str(value) or re.search(f"{OWN_FOLDERS}|{own_folder}|{OTHER_FOLDER}", str(value)):
                raise Unusable("Its value depends on the dev container. Add the value for a box to box.env.")
            add_variable(found, file, name, value)


def _add_run_arguments(found: Findings, file: str, arguments: list[Any]) -> None:
    """An option's value is never shown, because it may be a secret."""
    words = list(map(str, arguments))
    for word, following in zip(words, [*words[1:], ""], strict=True):
        option, _, value = word.partition("=")
        if option == "--shm-size":
            found.set(file, ("box", "shm"), value or following)
        elif named := re.match(r"--[\w-]+|-\w", option):
            found.skip(
                file, f"runArgs: {named[0]}", "A repository cannot pass options to Docker. See the keys of [box]."
            )


def _read_commands(files: ProjectFiles, found: Findings, file: str, content: dict[str, Any], own_folder: str) -> None:
    for key in (key for key in COMMAND_KEYS if key in content):
        given = content[key]
        parts = {f"{key}.{name}": each for name, each in given.items()} if isinstance(given, dict) else {key: given}
        for part, each in parts.items():
            with found.trying(file, part):
                command = _for_bash(_renamed(each, own_folder))
                command, hooks = re.subn(rf" *(&&|;) *{INSTALLS_HOOKS}[^;&|]*?(?= *([;&|]|$))", "", command)
                _require_runnable(files, command)
                if hooks:
                    found.skip(file, f"the git hooks of {part}", OBSTACLES[INSTALLS_HOOKS])
                found.set(file, ("box", "on_create"), _with_path(content) + command)


def _with_path(content: dict[str, Any]) -> str:
    """The commands may count on folders of the project that the dev container has on its PATH."""
    path = (table_at(content, "containerEnv") | table_at(content, "remoteEnv")).get("PATH")
    folders = re.findall(rf"{re.escape(WORKSPACE)}(/[\w./-]+)(?=:|$)", str(path))
    first = "".join(f"$PWD{each}:" for each in folders)
    return f'export PATH="{first}$PATH"; ' if first else ""


def _require_runnable(files: ProjectFiles, command: str) -> None:
    """It also looks into the scripts that the command names."""
    named = re.findall(r"[\w.-]*/[\w./-]+|[\w.-]+\.sh\b", command.replace("${PWD}/", "./"))
    texts = {name: files.code(name) for name in named[:SCRIPT_LIMIT]}
    scripts = [
        re.sub(r"(?m)^\s*#.*", "", text) for name, text in texts.items() if name.endswith(".sh") or text[:2] == "#!"
    ]
    text = "\n".join([command, *scripts])
    if reason := next((why for pattern, why in OBSTACLES.items() if re.search(pattern, text)), None):
        raise Unusable(reason)
    for name in re.findall(r"\binstall\b.* -r +([\w./-]+)", text) if not re.search(r"\bcd ", text) else ():
        if not files.exists(name):
            raise Unusable(f"It installs from {one_line(name)}, which the project does not have.")


def _renamed(command: object, own_folder: str) -> object:
    if isinstance(command, list):
        return [_renamed(word, own_folder) if isinstance(word, str) else word for word in command]
    return re.sub(own_folder, WORKSPACE, command) if isinstance(command, str) else command


def _for_bash(command: object) -> str:
    """A command starts in the workspace, so until it changes its folder, $PWD names the workspace."""
    if isinstance(command, list) and all(isinstance(word, str) for word in command):  # run with no shell
        return " ".join(map(_quoted, command))
    if not isinstance(command, str):
        raise Unusable("It must be text in quotes, or a list of words.")
    before_the_last = command.rpartition(WORKSPACE)[0]
    if re.search(r"'|\b(cd|pushd) (?!\"?$)", before_the_last):
        return command
    return command.replace(WORKSPACE, "${PWD}")


def _quoted(word: str) -> str:
    return '"$PWD"'.join(shlex.quote(piece) if piece else "" for piece in word.split(WORKSPACE)) or "''"


def _read_image(files: ProjectFiles, found: Findings, file: str, content: dict[str, Any]) -> None:
    build = {"dockerfile": content.get("dockerFile"), "context": content.get("context")}  # their older places
    with found.trying(file, "build"):
        build |= expect(dict, content.get("build", {}))
    if build["dockerfile"]:
        with found.trying(file, f"the Dockerfile {build['dockerfile']}"):
            _add_dockerfile(files, found, file, build)
    elif "build" in content and isinstance(content["build"], dict):
        found.skip(file, "build", "It names no dockerfile.")
    if "image" in content:
        with found.trying(file, f"the image {content['image']}"):
            if build["dockerfile"]:
                raise Unusable("The file names a Dockerfile too.")
            _add_image(found, file, expect(str, content["image"]))


def _note_language(found: Findings, file: str, image: str) -> None:
    name, _, tag = image.partition("@")[0].rpartition("/")[2].partition(":")
    # A tag such as 1-3.12-bookworm has the image's own version first, and the language's last.
    numbers = [part for part in tag.split("-") if re.fullmatch(r"\d{1,4}(\.\d{1,4}){0,2}", part, re.ASCII)]
    if name in LANGUAGES and numbers:
        tool = LANGUAGES[name]
        version = conda_version(tool, numbers[-1])
        if "." in version or (tool == "nodejs" and len(version) > 1):
            found.in_base[tool] = Wanted(version, file)
            if OTHER_SYSTEMS.search(image):
                found.choose(file, tool, version)


def _add_image(found: Findings, file: str, image: str) -> None:
    _note_language(found, file, image)
    if OTHER_SYSTEMS.search(image):
        raise Unusable(NOT_DEBIAN)
    found.set(file, ("image", "base"), image)
    found.base = image
    if " " not in image and not SURELY_DEBIAN.search(image):
        reason = "Its name does not show that it is Debian or Ubuntu. If setup refuses it, delete image.base."
        found.skip(file, "a check of the image", reason)


def _add_dockerfile(files: ProjectFiles, found: Findings, file: str, build: dict[str, Any]) -> None:
    dockerfile = _in_workspace(files, file, build["dockerfile"])
    context = _in_workspace(files, file, build["context"]) if build["context"] else posixpath.dirname(dockerfile)
    if not files.has(dockerfile):
        raise Unusable(f"There is no file {one_line(dockerfile)}.")
    if not os.path.isdir(files.root / context):
        raise Unusable(f"Its context {one_line(context)} is not a folder.")
    steps = DockerfileParser(fileobj=io.BytesIO((files.text(dockerfile) or "").encode())).structure
    bases = [step["value"] for step in steps if step["instruction"] == "FROM"]
    if bases and all(map(OTHER_SYSTEMS.search, bases)):
        raise Unusable(NOT_DEBIAN)
    found.set(file, ("image", "dockerfile"), dockerfile)
    found.base = " ".join(bases) or dockerfile
    if len(bases) == 1:
        _note_language(found, dockerfile, bases[0].partition(" ")[0])
    if context not in ("", "."):
        found.set(file, ("image", "context"), context)
    if build.get("target"):
        found.set(file, ("image", "target"), build["target"])
    for key in (key for key in build if key not in ("dockerfile", "context", "target") and build[key]):
        if key != "args":
            found.skip(file, f"build.{key}", "pibox has no such setting.")
            continue
        given = ", ".join(f"{name}={value}" for name, value in table_at(build, key).items())
        reason = f"The image is built without {one_line(given)}. Give each ARG that value in the Dockerfile."
        found.skip(file, "build.args", reason)


def _in_workspace(files: ProjectFiles, file: str, given: object) -> str:
    """A path in devcontainer.json starts at that file's folder."""
    path, folder = expect(str, given).replace("\\", "/"), posixpath.dirname(file)
    if path.startswith("${localWorkspaceFolder}"):
        path, folder = "." + path.removeprefix("${localWorkspaceFolder}"), ""
    if not path.isprintable():
        raise Unusable("A path in it has a control character.")
    return str(files.place_of(posixpath.join(folder, path)).relative_to(files.root))
