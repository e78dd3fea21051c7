"""Reads devcontainer.json. Nothing in it that reaches outside the container is taken over, except for the ports."""

import re
from typing import Any

from pibox.commands.authoring.detection import devcontainer_commands, devcontainer_image
from pibox.commands.authoring.detection.files import ProjectFiles
from pibox.commands.authoring.detection.findings import Findings, Unusable, expect
from pibox.commands.authoring.detection.tool_names import CONDA_NAMES, conda_version
from pibox.commands.authoring.detection.variables import add_variable

NOT_SETTINGS = ("$schema", "name")
REASONS = {
    ("mounts", "workspaceMount"): "A repository cannot choose what is mounted. If you want that, add it to box.mounts.",
    ("privileged", "capAdd", "securityOpt"): "A box never gets more privileges.",
    ("initializeCommand",): "It would run on your machine, outside the box.",
    ("postStartCommand", "postAttachCommand"): "pibox runs no command at each start. A server belongs in [services].",
    ("dockerComposeFile",): "pibox does not read Compose files. Add a [services.NAME] table for each service.",
    ("service", "runServices"): "It belongs to the Compose file.",
    ("remoteUser", "containerUser", "updateRemoteUserUID"): "In a box, everything runs with your own user id.",
    ("workspaceFolder",): "A box has the project at the same path as your machine.",
    ("hostRequirements",): "pibox does not check the machine. To give the box a GPU, set box.gpus.",
    ("secrets",): "A repository cannot ask for your variables. Name those that you want in box.pass_env.",
    ("customizations", "extensions", "settings", "portsAttributes", "otherPortsAttributes"): "It is for an editor.",
}
IN_EVERY_BOX = ("common-utils", "git", "git-lfs", "sshd")


def read(files: ProjectFiles, found: Findings) -> None:
    nested = (f".devcontainer/{folder}/devcontainer.json" for folder in files.folders(".devcontainer"))
    places = iter([".devcontainer/devcontainer.json", ".devcontainer.json", *nested])
    for file in places:
        if (content := files.commented_json(file)) is not None:
            _read(files, found, file, {key: value for key, value in content.items() if value not in (None, "", [], {})})
            for other in filter(files.has, places):
                found.skip(other, "", f"pibox reads one devcontainer.json, and took {file}.")


def _read(files: ProjectFiles, found: Findings, file: str, content: dict[str, Any]) -> None:
    devcontainer_image.read(files, found, file, content)
    devcontainer_commands.read(found, file, content)
    done = (*NOT_SETTINGS, *devcontainer_image.KEYS, *devcontainer_commands.KEYS)
    for key in (key for key in content if key not in done):
        with found.trying(file, key):
            if key == "features":
                _add_features(found, file, expect(dict, content[key]))
            elif key in ("forwardPorts", "appPort"):
                _add_ports(found, file, key, content[key])
            elif key in ("containerEnv", "remoteEnv"):
                overridden = content.get("remoteEnv") if key == "containerEnv" else None
                _add_variables(found, file, key, expect(dict, content[key]), overridden)
            elif key == "runArgs":
                _add_run_arguments(found, file, expect(list, content[key]))
            else:
                reasons = (reason for keys, reason in REASONS.items() if key in keys)
                raise Unusable(next(reasons, "pibox has no such setting."))


def _add_features(found: Findings, file: str, features: dict[str, Any]) -> None:
    for feature, given in features.items():
        name = feature.partition("@")[0].rpartition("/")[2].partition(":")[0].lower()
        options = given if isinstance(given, dict) else {"version": given} if isinstance(given, str) else {}
        if given is False or options.get("version") == "none":
            continue
        with found.trying(file, f"the feature {feature}"):
            if name.startswith("docker"):
                raise Unusable("A box cannot run Docker. A database or another server belongs in [services].")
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
            file, f"the options {', '.join(others)}", f"pibox installs {tool} from conda-forge, with no options."
        )


def _add_ports(found: Findings, file: str, key: str, ports: Any) -> None:
    for port in ports if isinstance(ports, list) else [ports]:
        with found.trying(file, f"{key}: {port}"):
            text = str(port).strip()
            if key == "forwardPorts":
                host, _, text = text.rpartition(":")
                if host.isdecimal():
                    raise Unusable('forwardPorts takes no pair of ports. Add "HOST_PORT:BOX_PORT" to box.ports.')
                if host not in ("", "localhost", "127.0.0.1"):
                    raise Unusable("It is a port of another container. Add that one to [services], and then the port.")
            if re.fullmatch(r"[1-9]\d{0,4}", text, re.ASCII) and int(text) < 1024:
                raise Unusable(f'Only root may open it on your machine. Add "8{text:0>3}:{text}" to box.ports.')
            found.set(file, ("box", "ports"), int(text) if re.fullmatch(r"\d{1,5}", text, re.ASCII) else text)


def _add_variables(found: Findings, file: str, key: str, variables: dict[str, Any], overridden: object) -> None:
    for name, value in variables.items():
        if isinstance(overridden, dict) and name in overridden:
            continue
        with found.trying(file, f"{key}.{name}"):
            if name == "PATH":
                raise Unusable("To add a folder to PATH, use image.path.")
            if re.search(r"\$\{(localEnv|env):", str(value)):
                raise Unusable("A repository cannot ask for your variables. If you want that, use box.pass_env.")
            if "${" in str(value) or re.search(devcontainer_commands.OWN_FOLDERS, str(value)):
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
