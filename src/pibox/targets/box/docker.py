"""box.docker: a service that runs rootless Podman, and answers Docker's API for the box.

Whoever can use that API can run anything as the user in the service's container. So that container has the box's own
mounts and network, and no more. Its image and its variables are pibox's, because it starts as root.
"""

import errno
import json
import posixpath
from dataclasses import replace

from pibox.project.approved import ApprovedProject
from pibox.project.config.schema import DOCKER, Service
from pibox.project.lock.file import Lock
from pibox.project.lock.pair import pinned_services
from pibox.system.engine.objects import Container, Mount
from pibox.system.engine.spec import ContainerSpec
from pibox_entry.places import DOCKER_SOCKET, DOCKER_STORAGE
from pibox_entry.protocol import PROGRAM

# Anonymous volumes of the box, which its services get too. Tests often mount a temporary folder into a container.
SHARED = (posixpath.dirname(DOCKER_SOCKET), "/tmp")
VARIABLES = {
    "DOCKER_HOST": f"unix://{DOCKER_SOCKET}",
    "DOCKER_BUILDKIT": "0",  # Podman builds through the classic API
    "COMPOSE_BAKE": "false",
    "TESTCONTAINERS_HOST_OVERRIDE": "localhost",  # in a container, they would look for ports on its gateway
    "TESTCONTAINERS_CONNECTION_MODE": "docker_host",
    "TESTCONTAINERS_RYUK_DISABLED": "true",
}
# Docker's own profile refuses these too. It also refuses the calls for namespaces and mounts, which Podman needs.
REFUSED_CALLS = """
    acct add_key bpf clock_settime create_module delete_module fanotify_init finit_module get_kernel_syms get_mempolicy
    init_module io_uring_enter io_uring_register io_uring_setup ioperm iopl kexec_file_load kexec_load keyctl
    lookup_dcookie mbind migrate_pages move_pages nfsservctl open_by_handle_at perf_event_open query_module quotactl
    quotactl_fd reboot request_key set_mempolicy settimeofday swapoff swapon sysfs syslog uselib userfaultfd ustat
    vhangup _sysctl
"""
# The kernel's ciphers, and the sockets that lead out of a virtual machine. Only the low half of the argument counts.
REFUSED_SOCKETS = (38, 40)
NO_SUCH_CALL = 38  # Linux's ENOSYS, upon which programs do without


class DockerService(Service):
    """Like a service in the box's image, it sees what the box sees, and so cannot be newer than the box."""


def with_docker(project: ApprovedProject, lock: Lock | None = None) -> dict[str, Service]:
    """Returns the config's services with their pinned images, after the one for box.docker, which they may use."""
    if not project.config.box.docker:
        return pinned_services(project, lock)
    service = DockerService(run="podman", ready=f"test -S {DOCKER_SOCKET}")
    return {DOCKER: service, **pinned_services(project, lock)}


def as_client(box: ContainerSpec) -> ContainerSpec:
    variables = {name: value for name, value in VARIABLES.items() if name not in box.private_env}
    mounts = [*box.mounts, *(Mount("volume", "", folder) for folder in SHARED)]
    return replace(box, env=variables | dict(box.env), mounts=mounts)


def with_volumes_of(wanted: ContainerSpec, box: Container) -> ContainerSpec:
    """Names the anonymous volumes that the box has got."""
    names = {each.target: each.source for each in box.mounts}
    mounts = [each._replace(source=each.source or names.get(each.target, "")) for each in wanted.mounts]
    return replace(wanted, mounts=mounts)


def container(box: ContainerSpec, image: str, storage: str) -> ContainerSpec:
    """`storage` is the volume for images and containers. It is anonymous if it has no name."""
    ids = {name: box.env[name] for name in ("PIBOX_UID", "PIBOX_GID")}
    proxies = {name: value for name, value in {**box.private_env, **box.env}.items() if name.upper().endswith("_PROXY")}
    is_root = ids["PIBOX_UID"] == "0"
    return ContainerSpec(
        image,
        ["docker.serve"],
        entrypoint=PROGRAM,
        workdir=box.workdir,
        env=ids,
        private_env=proxies,
        mounts=[*box.mounts, Mount("volume", storage, DOCKER_STORAGE, no_copy=True)],
        capabilities=["CHOWN", "SETGID", "SETUID", *(["SETFCAP"] if is_root else [])],
        nesting_profile=_seccomp_profile(),
    )


def _seccomp_profile() -> str:
    calls = [{"names": REFUSED_CALLS.split(), "action": "SCMP_ACT_ERRNO", "errnoRet": NO_SUCH_CALL}]
    for family in REFUSED_SOCKETS:
        is_family = {"index": 0, "value": 2**32 - 1, "valueTwo": family, "op": "SCMP_CMP_MASKED_EQ"}
        calls.append({"names": ["socket"], "action": "SCMP_ACT_ERRNO", "errnoRet": errno.EPERM, "args": [is_family]})
    return json.dumps({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": calls})


def require_valid(project: ApprovedProject) -> None:
    """A container can mount a /proc only if the service's is unmasked, and there root could change the kernel."""
    if project.config.box.docker and not project.engine.ids[0] and not project.engine.info.is_rootless:
        problem = "needs a user other than root, or a rootless engine. As root, a container could take over the machine"
        raise project.refusal(["box", "docker"], problem)
