"""Checks the system around pi."""

from __future__ import annotations

import json
import re
import shlex
from typing import Any

import pytest
from testinfra.host import Host

from .expected import advise, expected
from .probe_result import ProbeResult
from .settings import Settings
from .verdicts import Say, could_not_ask, fail, warn

USER, HOME = "developer", "/home/developer"
PROGRAMS = ("pi", "git", "ssh", "dssh", "dscp", "jq", "rg", "fd")
NATIVE_PROGRAMS = ("pi", "rg", "fd")
PI_FOLDER = "pi/node_modules/@earendil-works/pi-coding-agent"
FOR_EACH_COMMAND = ("box.pass_env", "box.env_file")  # so they are no part of the box itself
only_in_a_box = pytest.mark.skipif(expected().native is not None, reason="")


@only_in_a_box
def check_user(host: Host, say: Say) -> None:
    found = host.check_output('echo "$(id -u):$(id -g)"')
    account = host.user(found.partition(":")[0])  # ssh takes the home directory from there, whatever $HOME says
    found += f" {host.user().name}:{account.home}" if account.exists else " with no account"
    wanted = f"{expected().uid}:{expected().gid} {USER}:{HOME}"
    if found != wanted:
        fail(f"Commands run as {found}, not as {wanted}.")
    say(f"{USER}, {expected().uid}:{expected().gid}")


def check_ownership(host: Host, settings: Settings, say: Say) -> None:
    script = """
        for path in "$HOME" %s; do [ -w "$path" ] || echo "$path"; done
        cd %s && for name in settings.json auth.json trust.json sessions; do
            [ ! -e $name ] || [ -L $name ] || { [ -r $name ] && [ -w $name ]; } || echo "$PWD/$name"
        done
    """
    if closed := host.run(script, settings.agent, settings.agent).stdout.splitlines():
        remedy = (
            "Fix their owner with chown." if expected().native else f"To fix their owner, run `{advise('recreate')}`."
        )
        fail(f"The user cannot write {', '.join(closed)}. {remedy}")
    say(f"the user can write {settings.agent}")


def check_vendored(host: Host, say: Say) -> None:
    opt, (uid, owner) = expected().opt, (expected().uid, "the user") if expected().native else (0, "root")
    roots = shlex.join(
        [f"{opt}/pi", f"{opt}/pibox", *(package.root for package in expected().packages if not package.dev)]
    )
    others = f"! -user {uid} -o -perm -020 -o -perm -002"
    done = host.run(f"ls -dL {roots} >/dev/null && find -H {roots} -maxdepth 2 ! -type l \\( {others} \\) -print -quit")
    if done.rc:
        remedy = advise("up") if expected().native else advise("recreate")  # `up` keeps a box with the right image
        fail(f"{done.stderr.strip()}. To install what pibox.toml describes, run `{remedy}`.")
    if done.stdout:
        fail(f"{done.stdout.strip()} can be written by someone other than {owner}.")
    say(f"{opt} belongs to {owner}")


def check_one_pi(host: Host, request: pytest.FixtureRequest, say: Say) -> None:
    opt, native = expected().opt, expected().native
    # A profile or rc file on the volume can put another first, so each kind of shell is asked.
    script = 'echo; echo "first $(readlink -f "$(command -v pi)")"'
    for options in () if native else ("-c", "-lc", "-ic"):
        output = host.run("bash %s %s", options, script).stdout.splitlines()
        first = next((line.removeprefix("first ") for line in output if line.startswith("first ")), None)
        if first not in (None, "/opt/pi/bin/pi") or (first is None and options == "-c"):
            fail(f"The first pi on PATH (bash {options}) is {first or 'none'}, not the image's /opt/pi/bin/pi.")
    search = """for root in %s/*; do
        case ${root##*/} in pi | node_modules) continue ;; esac
        find -H "$root" -name pi-coding-agent -path '*/node_modules/@*' -print -prune
    done"""
    if copies := host.run(search, opt).stdout.splitlines():
        fail(f"There is a second pi at {copies[0]}.")
    version = _json_or_empty(host, f"{opt}/{PI_FOLDER}/package.json").get("version", "none")
    if version != expected().pi_version:
        fail(f"pi {version} is installed, but pibox.lock pins {expected().pi_version}. Run `{advise('up')}`.")
    _require_no_second_copy(request.getfixturevalue("probe_result"))  # only now, because this waits for pi
    if native:
        typed = host.run(
            'PATH=%s; first=$(command -v pi) && [ ! "$first" -ef %s ] && echo "$first"',
            native.users_path,
            native.launcher,
        )
        if typed.stdout:
            warn(f"Typing `pi` starts {typed.stdout.strip()}, and not {native.launcher}.")
    say(f"pi {version}")


def _json_or_empty(host: Host, path: str) -> dict[str, Any]:
    file = host.file(path)
    return dict(json.loads(file.content or "{}")) if file.exists else {}


def _require_no_second_copy(probe_result: ProbeResult) -> None:
    if probe_result.report is None or (copies := probe_result.report["second_copies"]) is None:
        could_not_ask("pi did not report which modules are loaded into its process.")
    # A library that a package brought along is a lesser fault than any part of pi itself.
    of_pi = [copy for copy in copies if "/pi-coding-agent/" in f"{copy['name']}/"]
    for copy in (of_pi or copies)[:1]:
        (fail if of_pi else warn)(
            f"pi's process has loaded a second copy of {copy['name']}, right after {copy['file']}. That copy has its "
            "own classes and state. Remove the copy or that extension, or have the extension import pi by its name."
        )


def check_programs(host: Host, say: Say) -> None:
    wanted = [program for package in expected().packages for program in package.expect.get("programs", [])]
    programs = list(dict.fromkeys([*(NATIVE_PROGRAMS if expected().native else PROGRAMS), *wanted]))
    # A profile may print anything, so only marked lines count, and a shell that dies early finds nothing.
    script = (
        f'for program in {shlex.join(programs)}; do command -v "$program" >/dev/null && echo "found $program"; done'
    )
    shells = (
        {"the agent's shell": "sh -c"}
        if expected().native
        else {"the agent's shell": "bash -c", "a login shell": "bash -lc"}
    )
    for shell, command in shells.items():
        found = host.run(f"{command} %s", f"echo; {script}").stdout.splitlines()
        if missing := [program for program in programs if f"found {program}" not in found]:
            fail(f"Not on the PATH of {shell}: {', '.join(missing)}.")
    say(", ".join(programs))


def check_shell(host: Host, settings: Settings, say: Say) -> None:
    shell = settings.content.get("shellPath")
    if isinstance(shell, str) and shell and not host.file(re.sub("^~", settings.home, shell)).is_executable:
        fail(f"shellPath in settings.json is {shell}, which is not there, so pi's bash tool cannot run.")
    say(f"pi's bash tool has {shell or 'bash'}")


def check_logins(host: Host, settings: Settings, say: Say) -> None:
    """Parses auth.json on the target, so that no key leaves it."""
    file = f"{settings.agent}/auth.json"
    is_object = "import json, sys; sys.exit(not isinstance(json.load(sys.stdin.buffer), dict))"
    if host.run("test ! -s %s || %s -IS -c %s <%s 2>/dev/null", file, expected().python, is_object, file).rc:
        warn(f"{file} is not a JSON object, so pi cannot use its stored logins.")
    say("auth.json is readable")


def check_ready(host: Host, say: Say) -> None:
    """Checks that the last converge succeeded. In a box, the image's health check looks at the same file."""
    if not (native := expected().native):
        done = host.run("test -e /dev/shm/pibox/ready || { jq -r '.problems[]' /dev/shm/pibox/started; exit 1; }")
        problems = (done.stdout.splitlines() or ["It left no report."]) if done.rc else []
    elif native.state_file:
        problems = _json_or_empty(host, native.state_file).get("problems", ["It has never run."])
    else:
        pytest.skip()
    if problems:
        fail(
            f"The last update of pi's settings and files failed: {' '.join(problems)} Once that is fixed, run "
            f"`{advise('up')}`."
        )
    if expected().uncreated:
        fail(
            f"The on_create command `{expected().uncreated[0]}` has not succeeded. To try it again, run "
            f"`{advise('up')}`."
        )
    say("pi's settings and files were updated without a problem")


def check_finished(say: Say) -> None:
    if unfinished := expected().unfinished:
        fail(
            f"An interrupted pibox command was changing {unfinished[0]}. To finish or undo that, run `{advise('up')}`."
        )
    say("no interrupted command has left a change unfinished")


@only_in_a_box
def check_access(host: Host, say: Say) -> None:
    unapproved = expected().unapproved
    approve = f"The change to {', '.join(unapproved)} is not approved. Review it, and run `pibox trust`."
    if any(key.partition(".")[0] in ("box", "seal", "ssh") and key not in FOR_EACH_COMMAND for key in unapproved):
        fail(approve)
    found = expected().differences or _deleted_sources(host)
    if expected().reaches_too_much:
        found = [*(found or ["The box can read a hidden path."]), "So pi was not started, and no package was checked."]
    if found:
        fail(f"{' '.join(found)} Run `{advise('up')}`, or `{advise('recreate')}` if the box is busy.")
    if unapproved:
        warn(approve)
    say("the box can reach what the config says, and nothing else")


def _deleted_sources(host: Host) -> list[str]:
    """The kernel marks a mount whose source has been deleted, or replaced by a rename. host.mount_point lacks that."""
    table = host.file("/proc/self/mountinfo").content_string if expected().mounted else ""
    deleted = (fields[4] for fields in map(str.split, table.splitlines()) if fields[3].endswith("//deleted"))
    targets = (re.sub(r"\\(\d{3})", lambda code: chr(int(code[1], 8)), each) for each in deleted)
    return [f"The box sees a deleted file at {target}." for target in targets if target in expected().mounted]


def check_ports(say: Say) -> None:
    if (obstacles := expected().port_obstacles) is None:
        pytest.skip()
    if obstacles:  # a workspace's boxes all ask for the same ports, and the first gets them
        (warn if expected().is_named_box else fail)(
            f"{' '.join(obstacles)} To reconnect the ports, run `{advise('up')}`."
        )
    if doubt := expected().port_doubt:
        warn(doubt)
    say("each port is connected")


@only_in_a_box
def check_home_not_baked(host: Host, say: Say) -> None:
    if baked := host.file("/opt/pibox/baked-in-home").content_string.splitlines():
        fail(f"The image has {', '.join(baked)}, which the home volume hides. Install it outside {HOME}.")
    say(f"the image has nothing under {HOME}")


def check_locked(host: Host, say: Say) -> None:
    if outdated := expected().outdated_pins:
        fail(f"pibox.lock is out of date for {', '.join(outdated)}. Run `{advise('up')}`.")
    manifest = json.loads(host.file(f"{expected().opt}/pibox/manifest.json").content)
    built = {package["name"]: package["pin"] for package in manifest["packages"]}
    locked = [package for package in expected().packages if not package.dev]
    if behind := [package.name for package in locked if built.get(package.name) != package.pin]:
        fail(f"This pi was not built with the locked {', '.join(behind)}. Run `{advise('up')}`.")
    if expected().stale:
        when = "" if expected().native else " once it is idle"
        warn(
            "This pi is out of date, because the config, a mounted folder or pibox itself has changed. "
            f"`{advise('up')}` replaces it{when}."
        )
    say("the installed versions match pibox.lock")
