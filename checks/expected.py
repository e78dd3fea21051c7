"""What the suite is told: how to reach the target, and what the config and the lock expect of it."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Package:
    name: str
    root: str  # the vendored folder
    path: str  # what packages[] must name: the root, or something inside it
    filters: dict[str, list[str]]
    link: list[str] | bool
    expect: dict[str, list[str]]
    pin: str | None  # None where the lock lacks the package
    version: str | None
    peers: dict[str, str]
    npm_name: str | None
    repository: str | None  # host/path
    register: bool
    programs: dict[str, str]  # the path of each in the root, by its name on PATH
    writable: list[str]
    dev: bool  # its root is a folder of the user's
    is_fetched: bool  # from npm or git. pi is stricter about those than about a folder
    skipped_scripts: list[str]  # the package itself and its dependencies, if their install scripts have not run

    def owns(self, file: str) -> bool:
        return f"{file}/".startswith(f"{self.root}/") or f"/.pi/writable/{self.name}/" in file


@dataclass(frozen=True)
class Known:
    """What the catalog knows of a package, wherever pi loads it from."""

    name: str
    names: list[str]  # patterns for its name, or for that of its extension file
    settings_key: str | None
    traps: list[dict[str, str]]


@dataclass(frozen=True)
class Ssh:
    configs: list[str]
    agent: bool
    host_access: bool
    connect: bool
    host_obstacle: str | None


@dataclass(frozen=True)
class Seal:
    proxy_port: int | None  # None if the box keeps its network
    providers_port: int
    key_names: list[str]  # the fingerprints of the secrets are in the environment
    gateway_lacks: list[str]
    gateway_differs: list[str]
    logins: list[str]
    absent_logins: list[str]
    has_login_helper: bool


@dataclass(frozen=True)
class Native:
    launcher: str
    state_file: str | None  # None before the switch
    users_path: str


@dataclass(frozen=True)
class Expected:
    command_prefix: list[str]  # runs what follows it on the target, as the user, without their keys
    opt: str  # where pi and the packages are
    python: str
    native: Native | None  # None in a container
    uid: int
    gid: int
    pi_version: str | None
    outdated_pins: list[str]
    stale: bool  # the box is not the one that `pibox up` would make
    differences: list[str]  # a sentence for each way in which the box's reach differs from the config
    reaches_too_much: bool  # so pi is not started, and only the checks of what the box can reach are run
    mounted: list[str]  # where it has a file or folder of the host from box.mounts or [ssh]
    unapproved: list[str]  # the config keys with a change that the user has not approved
    unfinished: list[str]  # what an interrupted command was changing, such as "the box"
    uncreated: list[str]  # the commands of on_create that have not succeeded in it
    provided: dict[str, dict[str, Any]]  # by package: the `tools` that its build had, and the ones that were `lost`
    mcp: dict[str, Any] | None  # whether to `connect`, and each server's `remembered` tools. None if none is asked
    tools: list[dict[str, Any]]  # each has a `name`, and the files of its `builds` for each platform
    browsers: list[str]  # the programs of those in image.apt
    services: list[dict[str, Any]]  # see check_services.py
    git: dict[str, Any]  # see check_git.py
    packages: list[Package]
    checks: list[dict[str, Any]]
    catalog: list[Known]
    ssh: Ssh
    seal: Seal | None
    hidden: list[str]  # the hidden paths that exist
    not_there: list[str]  # the hidden paths that do not exist
    port_obstacles: list[str] | None  # as the host sees them. None where the box has no ports
    port_doubt: str | None  # why the host cannot tell whether some ports are connected
    is_named_box: bool
    probe_timeout: int
    supported_pi: list[str]  # the oldest and the newest version that pibox is tested with
    prompts: list[str]  # those of the turn. Empty if pi gets none
    turn_must_pass: bool  # otherwise a fault in the turn is a warning
    target_flags: list[str]  # such as --host NAME
    results_file: str

    def owner(self, file: str) -> str:
        """Returns the name of the package that has this file, or the file itself if there is none."""
        return next((package.name for package in self.packages if package.owns(file)), file)


def advise(*words: str) -> str:
    """Returns a pibox command for the target that is being checked."""
    flags = " ".join(expected().target_flags)
    if words[0] in ("lock", "login"):  # all boxes of a workspace share these, and they take no --cluster
        flags = re.sub(r"--(box|cluster) \S+", "", flags)
    return " ".join(["pibox", *words, *flags.split()])


@cache
def expected() -> Expected:
    content = json.loads(Path(os.environ["PIBOX_EXPECTED"]).read_bytes())
    content["packages"] = [Package(**package) for package in content["packages"]]
    content["catalog"] = [Known(**known) for known in content["catalog"]]
    content["seal"] = content["seal"] and Seal(**content["seal"])
    content["native"] = content["native"] and Native(**content["native"])
    return Expected(**{**content, "ssh": Ssh(**content["ssh"])})
