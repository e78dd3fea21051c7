"""A user with an engine: each kind that pibox is tested on. Making one needs root."""

import json
import os
import pwd
import resource
import shutil
from contextlib import contextmanager
from pathlib import Path

from devtools import engines
from devtools.programs import from_conda
from tests.support.project import Project, run, write_files

ROOTLESS_USER = "pibox-test"
NAMELESS_UID = 54321
# There may be no systemd, and the default limits may be above this machine's own.
PODMAN_CONFIG = f"""
[containers]
default_ulimits = ["nofile=1024:{min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], 65536)}", "nproc=1024:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
"""


class User:
    """Has a project, and runs commands in it."""

    def __init__(self, folder, pibox, engine, uid=0, gid=0, groups=()):
        self.project, self.program, self.engine = Project(folder).with_pi_locked(), pibox, engine
        self.root, self.home, self.ids = self.project.root, self.project.home, (uid, gid)
        self._groups = list(groups)
        self.env = {k: v for k, v in self.project.env.items() if not k.startswith(("DOCKER_", "NPM_", "PIBOX_BASE"))}
        self.env |= {"PIBOX_ENGINE": engine, "PIBOX_TRUST": "1"}
        if (npmrc := Path(self.project.env["NPM_CONFIG_USERCONFIG"])).exists():
            shutil.copyfile(npmrc, self.home / ".npmrc")

    def take_files(self):
        run("chown", "-R", "{}:{}".format(*self.ids), self.home.parent)

    def run(self, *command, **options):
        ids = {"user": self.ids[0], "group": self.ids[1], "extra_groups": self._groups}
        return run(*command, cwd=self.root, env=self.env, **ids, **options).stdout

    def cli(self, *words, **options):
        return self.run(self.engine, *words, **options).strip()

    def pibox(self, *words, **options):
        return self.run(self.program, *words, **options)

    def json(self, *words, **options):
        return json.loads(self.pibox(*words, "--json", **options))


@contextmanager
def docker_28_and_a_uid_without_a_name(folder, pibox, registry):
    """On the tests' own engine."""
    assert NAMELESS_UID not in {entry.pw_uid for entry in pwd.getpwall()}
    socket = Path(os.environ["DOCKER_HOST"].removeprefix("unix://"))
    user = User(folder, pibox, "docker", NAMELESS_UID, NAMELESS_UID, [socket.stat().st_gid])
    user.env["DOCKER_HOST"] = os.environ["DOCKER_HOST"]
    (user.home / ".docker/cli-plugins").mkdir(parents=True)
    shutil.copy(from_conda("docker-buildx"), user.home / ".docker/cli-plugins")
    for name in ("USER", "LOGNAME"):
        user.env.pop(name, None)
    user.take_files()
    yield user
    user.project.remove()


@contextmanager
def docker_20(folder, pibox, registry):
    with engines.private_engine(engines.DOCKER_20) as engine:
        user = User(folder, pibox, "docker")
        user.env |= engine.environment | {"DOCKER_BUILDKIT": "0"}  # so that one engine tries the classic builder
        yield user


@contextmanager
def rootless_podman_4(folder, pibox, registry):
    run("useradd", "--no-create-home", ROOTLESS_USER, status=None)  # one may be left from a run that was killed
    try:
        account = pwd.getpwnam(ROOTLESS_USER)
        with _podman(User(folder, pibox, "podman", account.pw_uid, account.pw_gid), registry) as user:
            yield user
    finally:
        run("userdel", "--force", ROOTLESS_USER)


@contextmanager
def podman_5(folder, pibox, registry):
    """As root, and with no firewall rule of its own."""
    programs = from_conda("podman", "podman=5").parent
    user = User(folder, pibox, "podman")
    (user.home / "bin").mkdir()
    (user.home / "bin/podman").symlink_to(programs / "podman")
    user.env["PATH"] = f"{user.home}/bin:{user.env['PATH']}"
    helpers = [str(programs), *map(str, programs.parent.glob("li*/podman"))]
    more = f"""lock_type = "file"
conmon_path = ["{programs}/conmon"]
helper_binaries_dir = {json.dumps(helpers)}
[engine.runtimes]
runc = ["{programs}/runc"]
[network]
firewall_driver = "none"
"""
    with _podman(user, registry, more):
        yield user


@contextmanager
def _podman(user, registry, more_config=""):
    home = user.home
    files = {
        "CONTAINERS_CONF": f'{PODMAN_CONFIG}tmp_dir = "{home}/tmp"\n{more_config}',
        "CONTAINERS_STORAGE_CONF": f'[storage]\ndriver = "overlay"\ngraphroot = "{home}/graph"\nrunroot = "{home}/run"',
    }
    files["CONTAINERS_CONF"] += "" if more_config else "[network]\n"
    files["CONTAINERS_CONF"] += f'network_config_dir = "{home}/networks"\n'
    insecure = f'[[registry]]\nlocation = "{registry}"\ninsecure = true\n'
    write_files(home, {**files, "xdg/.keep": "", ".config/containers/registries.conf.d/tests.conf": insecure})
    user.env |= {name: f"{home}/{name}" for name in files} | {"XDG_RUNTIME_DIR": f"{home}/xdg"}
    user.take_files()
    try:
        yield user
    finally:
        user.cli("unpause", "--all", status=None)
        user.cli("rm", "--all", "--force", "--time=0", status=None)
        user.cli("system", "reset", "--force", status=None)  # of its own storage. It ends the pause process
