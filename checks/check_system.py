"""The second layer: the system around pi."""

from __future__ import annotations

import json
import re
import shlex

from testinfra.host import Host

from .brief import brief
from .settings import Settings
from .verdicts import Say, fail, warn

USER, HOME = "developer", "/home/developer"
PROGRAMS = ("pi", "git", "ssh", "dssh", "dscp", "jq", "rg", "fd")
PI_FOLDER = "/opt/pi/node_modules/@earendil-works/pi-coding-agent"


def check_user(host: Host, say: Say) -> None:
    # ssh takes the home directory from the passwd entry, whatever $HOME says.
    found = host.run('echo "$(id -u):$(id -g) $(getent passwd "$(id -u)" | cut -d: -f1,6)"').stdout.strip()
    wanted = f"{brief().uid}:{brief().gid} {USER}:{HOME}"
    if found != wanted:
        fail(f"Commands run as {found}, not as {wanted}.")
    say(f"{USER}, {brief().uid}:{brief().gid}")


def check_ownership(host: Host, settings: Settings, say: Say) -> None:
    script = """
        for path in "$HOME" %s; do [ -w "$path" ] || echo "$path"; done
        cd %s && for name in settings.json auth.json trust.json sessions; do
            [ ! -e $name ] || [ -L $name ] || { [ -r $name ] && [ -w $name ]; } || echo "$PWD/$name"
        done
    """
    if closed := host.run(script, settings.agent, settings.agent).stdout.splitlines():
        fail(f"The user cannot write {', '.join(closed)}. `pibox recreate` repairs their owner.")
    say(f"the user can write {settings.agent}")


def check_vendored(host: Host, say: Say) -> None:
    roots = shlex.join(["/opt/pi", "/opt/pibox", *(package.root for package in brief().packages)])
    done = host.run(f"find {roots} -maxdepth 2 ! -type l \\( ! -uid 0 -o -perm /022 \\) -print -quit")
    if done.rc:
        fail(f"{done.stderr.strip()}. `pibox up` builds the image that pibox.toml describes.")
    if done.stdout:
        fail(f"{done.stdout.strip()} is not root's alone to write.")
    say("/opt belongs to root")


def check_one_pi(host: Host, say: Say) -> None:
    # A profile or rc file on the volume can put another first, so each kind of shell is asked.
    script = 'echo; echo "first $(readlink -f "$(command -v pi)")"'
    for options in ("-c", "-lc", "-ic"):
        said = host.run("bash %s %s", options, script).stdout.splitlines()
        first = next((line[6:] for line in said if line.startswith("first ")), None)
        if first not in (None, "/opt/pi/bin/pi") or (first is None and options == "-c"):
            fail(f"The first pi on PATH (bash {options}) is {first or 'none'}, not the image's /opt/pi/bin/pi.")
    done = host.run(
        """jq -r .version %s/package.json || echo none
        find /opt -path /opt/pi -prune -o -name pi-coding-agent -path '*/node_modules/@*' -print -prune""",
        PI_FOLDER,
    )
    version, *copies = done.stdout.splitlines()
    if copies:
        fail(f"There is a second pi at {copies[0]}.")
    if version != brief().pi_version:
        fail(f"The box has pi {version}, and the lock has {brief().pi_version}. Run `pibox up`.")
    say(f"pi {version}")


def check_programs(host: Host, say: Say) -> None:
    expected = [program for package in brief().packages for program in package.expect.get("programs", [])]
    programs = list(dict.fromkeys([*PROGRAMS, *expected]))
    # A profile may print anything, so only marked lines count, and a shell that dies early finds nothing.
    script = (
        f'for program in {shlex.join(programs)}; do command -v "$program" >/dev/null && echo "found $program"; done'
    )
    for shell, options in (("the agent's shell", "-c"), ("a login shell", "-lc")):
        found = host.run("bash %s %s", options, f"echo; {script}").stdout.splitlines()
        if missing := [program for program in programs if f"found {program}" not in found]:
            fail(f"Not on the PATH of {shell}: {', '.join(missing)}.")
    say(", ".join(programs))


def check_shell(host: Host, settings: Settings, say: Say) -> None:
    shell = settings.content.get("shellPath")
    if isinstance(shell, str) and shell and host.run("test -x %s", re.sub("^~", settings.home, shell)).rc:
        fail(f"shellPath in settings.json is {shell}, which the box does not have, so pi's bash tool cannot run.")
    say(f"pi's bash tool has {shell or 'bash'}")


def check_logins(host: Host, settings: Settings, say: Say) -> None:
    """Judged in the box, so that no key leaves it."""
    file = f"{settings.agent}/auth.json"
    if host.run("test ! -s %s || jq -e 'type == \"object\"' %s >/dev/null 2>&1", file, file).rc:
        warn(f"{file} is not a JSON object, so pi has none of its logins.")
    say("auth.json is readable")


def check_ready(host: Host, say: Say) -> None:
    """What the image's health check looks at."""
    done = host.run("test -e /dev/shm/pibox/ready || { jq -r '.problems[]' /dev/shm/pibox/started; exit 1; }")
    if done.rc:
        fail(f"The last converge did not finish: {' '.join(done.stdout.splitlines())} Mend that, then run `pibox up`.")
    say("the box reports ready")


def check_home_not_baked(host: Host, say: Say) -> None:
    if baked := host.check_output("cat /opt/pibox/baked-in-home").splitlines():
        fail(f"The image has {', '.join(baked)}, which a used volume hides. Install outside {HOME}.")
    say(f"the image has nothing under {HOME}")


def check_locked(host: Host, say: Say) -> None:
    if outdated := brief().outdated_pins:
        fail(f"pibox.lock is out of date for {', '.join(outdated)}. Run `pibox up`.")
    manifest = json.loads(host.check_output("cat /opt/pibox/manifest.json"))
    built = {package["name"]: package["pin"] for package in manifest["packages"]}
    if behind := [package.name for package in brief().packages if built.get(package.name) != package.pin]:
        fail(f"The box was not built with the locked {', '.join(behind)}. Run `pibox up`.")
    if brief().stale:
        warn("The box is out of date with pibox.toml. `pibox up` replaces it once it is idle.")
    say("the box has what pibox.lock pins")
