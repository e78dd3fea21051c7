"""A workspace of the tests' own, driven through the real `pibox` command."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from pibox.project.workspace import Workspace
from pibox.system.engine import engine_on
from pibox.system.engine.spec import ContainerSpec
from pibox.system.machine import HERE

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests/fixtures"
PIBOX = str(Path(sys.executable).with_name("pibox"))
AGENT = "/home/developer/.pi/agent"
SETTINGS = f"{AGENT}/settings.json"
PI = '[pi]\nversion = "1.10.0"\n'


def run(*command, status=0, **options):
    options = {"capture_output": True, "text": True, "timeout": 900, **options}
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    done = subprocess.run([str(word) for word in command], **options)
    assert status is None or done.returncode == status, (
        f"{command} gave {done.returncode}\n{done.stdout}\n{done.stderr}"
    )
    return done


def docker(*arguments, **options):
    return run("docker", *arguments, **options).stdout.strip()


def run_options(uid, gid):
    """What pibox starts its image with, for a test that starts the image by itself."""
    return ContainerSpec("", network="").for_user((uid, gid)).options(engine_on(HERE).info)


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        text = json.dumps(content) if isinstance(content, dict) else content
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())


def private_environment(folder):
    """A home of its own, so that no test reads or writes the machine's ~/.pi, ~/.ssh or approvals."""
    home = folder / "home"
    home.mkdir(parents=True, exist_ok=True)
    kept = ("PIBOX_BASE", "PIBOX_BUILD_NETWORK", "PIBOX_ENGINE")
    of_the_user = ("PIBOX_", "XDG_", "PI_", "SSH_", "DISPLAY", "WAYLAND_", "BROWSER", "DBUS_")
    inherited = {k: v for k, v in os.environ.items() if k in kept or not k.startswith(of_the_user)}
    return {
        "DOCKER_CONFIG": str(Path.home() / ".docker"),
        "NPM_CONFIG_USERCONFIG": str(Path.home() / ".npmrc"),  # the machine's way to npm, read only
        **inherited,
        "HOME": str(home),
    }


class Project:
    def __init__(self, folder, name="project"):
        self.root = folder.resolve() / name
        self.root.mkdir(parents=True)
        self.env = private_environment(folder.resolve())
        self.home = Path(self.env["HOME"])
        self.lock = self.root / "pibox.lock"
        self.container = Workspace(self.root, None).name
        self.volume = f"{self.container}-home"
        self.said, self.is_removed = "", False

    def configure(self, text, files=None, *, pi=PI):
        write_files(self.root, {"pibox.toml": pi + text, **(files or {})})
        return self

    def with_pi_locked(self):
        """Every test's image then shares one install of pi."""
        shutil.copyfile(FIXTURES / "pi.lock", self.lock)
        return self

    def copy_of(self, other):
        shutil.copytree(other.root, self.root, dirs_exist_ok=True, symlinks=True)
        return self

    def pibox(self, *arguments, status=0, env=None, **options):
        options.setdefault("cwd", self.root)
        done = run(PIBOX, *arguments, status=status, env=self.env | (env or {}), **options)
        self.said += done.stderr if isinstance(done.stderr, str) else ""
        assert "Traceback" not in str(done.stderr)
        return done

    def local(self, text):
        """Adds to the config, and approves it."""
        write_files(self.root, {"pibox.local.toml": text})
        self.pibox("trust")
        return self

    def start(self, *arguments, env=None, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        options.setdefault("cwd", self.root)
        return subprocess.Popen([PIBOX, *arguments], env=self.env | (env or {}), **pipes | options)

    @contextmanager
    def busy(self):
        """Keeps a command running in the box."""
        with self.start("exec", "--", "sh", "-c", "echo began; sleep 600") as work:
            try:
                assert work.stdout.readline() == "began\n"
                yield
            finally:
                work.terminate()

    def json(self, *arguments, status=0, **options):
        answer = json.loads(self.pibox(*arguments, "--json", status=status, **options).stdout)
        assert (answer["schema"], answer["ok"]) == (1, status == 0)
        return answer

    def git(self, *arguments, **options):
        return run("git", *arguments, cwd=self.root, env=self.env, **options).stdout.strip()

    def sh(self, script, *, root=False, **options):
        """In the box, around pibox."""
        user = "0" if root else f"{os.getuid()}:{os.getgid()}"
        return docker(
            "exec", "-i", "-u", user, "-e", "HOME=/home/developer", self.container, "sh", "-ec", script, **options
        )

    def on_volume(self, script, *options, volume=None, **more):
        """As root and around the entrypoint, as an older devbox or a careless `docker exec` would work there."""
        mount = f"--volume={volume or self.volume}:/home/developer"
        helper = ["run", "--rm", "-i", "--network=none", mount, *options, "--entrypoint=sh", self.image]
        return docker(*helper, "-ec", script, **more)

    def seed(self, files, owner=None, volume=None):
        """Puts files on the volume before any start."""
        with tempfile.TemporaryDirectory() as folder:
            write_files(Path(folder), files)
            script = f"cp -R /seed/. . && chown -R {owner or f'{os.getuid()}:{os.getgid()}'} ."
            self.on_volume(script, f"--volume={folder}:/seed:ro", volume=volume)

    def run_as(self, uid, script, *options, **more):
        """A start without the host side, for a user other than the tests' own, who may be root."""
        start = ["run", "--rm", "--network=none", *run_options(uid, uid), f"--volume={self.volume}:/home/developer"]
        return run("docker", *start, *options, self.image, "sh", "-ec", script, **more)

    def put(self, path, content):
        text = content if isinstance(content, str) else json.dumps(content)
        self.sh(f'mkdir -p "$(dirname {path})"; cat >{path}', input=text)

    def settings(self):
        return json.loads(self.sh(f"cat {SETTINGS}"))

    def remove(self):
        """Its further boxes and all helpers too."""
        boxes = docker("ps", "--all", "--format={{.Names}}", f"--filter=label=dev.pibox.main={self.root}").split()
        runs = [file.parent.name for file in self.home.glob(".local/state/pibox/workspaces/*/runs/*/run.json")]
        if runs:
            self.pibox("runs", *(f"--discard={name}" for name in runs), status=None)
        named = [f"--filter=name={name}" for name in {self.container, *boxes}]
        docker("rm", "--force", "--volumes", *docker("ps", "--all", "--quiet", *named).split(), status=None)
        docker("volume", "rm", "--force", *docker("volume", "ls", "--quiet", *named).split(), status=None)
        if networks := docker("network", "ls", "--quiet", *named).split():
            docker("network", "rm", *networks, status=None)
        self.is_removed = True


def findings(answer, status):
    """Verify's checks of one status, as {(id, subject): message}."""
    return {(c["id"], c["subject"]): c["message"] for c in answer["checks"] if c["status"] == status}


def package(answer, name):
    return next(each for each in answer["packages"] if each["name"] == name)


def tools_of(box, *flags):
    """The tools of the config's packages, as verify finds them."""
    return [name for each in box.json("verify", *flags)["packages"] for name in each["tools"]]
