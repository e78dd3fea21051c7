"""The description of a container, and the only code that creates one.

Creation goes through the CLI, which adds the proxies from the user's Docker config, and whose options an exported
devcontainer.json needs anyway.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

from pibox.core.inputs import digest_of
from pibox.core.process import Done
from pibox.system.engine import Engine
from pibox.system.engine.objects import EngineInfo, Mount

LIMITED_LOG = ("--log-driver=json-file", "--log-opt=max-size=5m", "--log-opt=max-file=2")
START_UP_CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "SETGID", "SETUID")


@dataclass(frozen=True)
class ContainerSpec:
    """Unless a field says otherwise, a container has no network, no capability and no way to gain one."""

    image: str
    command: Sequence[str] = ()
    entrypoint: str = ""
    name: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    user: tuple[int, int] | None = (0, 0)  # with None, the image's own
    workdir: str = ""
    env: Mapping[str, str] = field(default_factory=dict)
    private_env: Mapping[str, str] = field(default_factory=dict)  # kept out of the command line
    mounts: Sequence[Mount] = ()
    network: str = "none"
    processes_of: str = ""  # the container whose process namespace it joins
    reaches_host: bool = False  # whether host.docker.internal must resolve
    capabilities: Sequence[str] = ()
    read_only: bool = False
    nesting_profile: str = ""  # for a container that runs containers: a seccomp profile in place of the engine's
    extra: Sequence[str] = ()  # other options of `docker create`

    def for_user(self, ids: tuple[int, int]) -> "ContainerSpec":
        """Lets pibox's entrypoint hand the home directory to these ids, and then become them."""
        uid, gid = ids
        env = {**self.env, "PIBOX_UID": str(uid), "PIBOX_GID": str(gid)}
        return replace(self, env=env, capabilities=[*START_UP_CAPABILITIES, *self.capabilities])

    def digest(self, engine: EngineInfo) -> str:
        """Covers what the engine is told, and nothing else."""
        return digest_of(self.options(engine), self.private_env, self.image, self.command)

    def options(self, engine: EngineInfo) -> list[str]:
        """Returns the options of `docker create`, except for `private_env`."""
        named = {"name": self.name, "entrypoint": self.entrypoint, "workdir": self.workdir, "network": self.network}
        options = [f"--{option}={value}" for option, value in named.items() if value]
        options += ["--user={}:{}".format(*self.user)] if self.user else []
        options += ["--cap-drop=ALL", "--security-opt=no-new-privileges"]
        options += [f"--cap-add={name}" for name in self.capabilities]
        options += [f"--label={name}={value}" for name, value in self.labels.items()]
        options += [f"--env={name}={value}" for name, value in self.env.items()]
        options += [_mount_option(mount, engine) for mount in self.mounts]
        if self.processes_of:
            options.append(f"--pid=container:{self.processes_of}")
        if self.read_only:
            options.append("--read-only")
        if self.nesting_profile:
            options.append(
                "--security-opt=" + ("unmask=/proc/*" if engine.has_podman_cli else "systempaths=unconfined")
            )
            options += ["--security-opt=apparmor=unconfined", "--device=/dev/net/tun"]
        if engine.has_selinux:  # relabelling would change the user's own files
            options.append("--security-opt=label=disable")
        if engine.has_podman_cli and engine.is_rootless:
            if self.network.startswith("container:"):  # it can be joined only from the user namespace that owns it
                options.append(f"--userns={self.network}")
            elif self.processes_of:
                options.append(f"--userns=container:{self.processes_of}")
            elif self.mounts or "PIBOX_UID" in self.env:
                options.append("--userns=keep-id")
        if self.reaches_host and not engine.has_podman_cli:  # Podman adds it, and knows no host-gateway before 5.3
            options.append("--add-host=host.docker.internal:host-gateway")
        return [*options, *self.extra]


def _mount_option(mount: Mount, engine: EngineInfo) -> str:
    """--mount is read as CSV, so quoting protects the commas and quotes in a path."""
    fields = [f"type={mount.type}", *([f"source={mount.source}"] if mount.source else []), f"target={mount.target}"]
    if mount.read_only:
        fields.append("ro=true" if engine.has_podman_cli else "readonly=true")
    if mount.no_copy and not engine.has_podman_cli:
        fields.append("volume-nocopy=true")
    return "--mount=" + ",".join('"' + each.replace('"', '""') + '"' for each in fields)


def _fits_env_file(line: str) -> bool:
    """An env file has no value of several lines, and no line of 64 KiB or more."""
    return "\n" not in line and "\r" not in line and len(line.encode()) < 2**16 - 1


@contextmanager
def arguments(engine: Engine, spec: ContainerSpec) -> Iterator[list[str]]:
    """Yields what follows `docker create` or `docker run`. The file with `private_env` lasts until the block ends."""
    unfit = {name: value for name, value in spec.private_env.items() if not _fits_env_file(f"{name}={value}")}
    lines = "".join(f"{name}={value}\n" for name, value in spec.private_env.items() if name not in unfit)
    options = replace(spec, env={**unfit, **spec.env}).options(engine.info)
    words = ["--pull=never", *options, spec.image, *spec.command]
    files = {"--env-file=": lines, "--security-opt=seccomp=": spec.nesting_profile}
    with ExitStack() as stack:
        for option, text in files.items():
            if text:
                words.insert(0, f"{option}{stack.enter_context(engine.machine.private_file(text.encode()))}")
        yield words


def create(engine: Engine, spec: ContainerSpec) -> str:
    """Creates the container without starting it, and returns its id."""
    with arguments(engine, spec) as words:
        return engine.run("create", *words, timeout=120).text


def launch(engine: Engine, spec: ContainerSpec, *, check: bool = True) -> Done:
    """Creates and starts the container, and leaves it running."""
    with arguments(engine, spec) as words:
        return engine.run("run", "--detach", *words, timeout=120, check=check)
