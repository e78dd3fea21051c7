"""The command that installs a missing program, for the package manager that the user has."""

import sys

# By package manager: the commands that install a package, to be run as root.
AS_ROOT = {
    "apt-get": ("apt-get update", "apt-get install -y {}"),
    "dnf": ("dnf install -y {}",),
    "zypper": ("zypper --non-interactive install {}",),
    "apk": ("apk add {}",),
    "pacman": ("pacman -S --noconfirm {}",),
}
# By program, then by package manager: its package, where that has another name than the program.
PACKAGES = {
    "docker": {"apt-get": "docker.io", "dnf": "moby-engine", "brew": "--cask docker-desktop"},
    "buildx": {
        **dict.fromkeys(("apt-get", "dnf", "zypper", "pacman", "brew"), "docker-buildx"),
        "apk": "docker-cli-buildx",
    },
    "ssh": {
        **dict.fromkeys(("apt-get", "apk"), "openssh-client"),
        **dict.fromkeys(("dnf", "zypper"), "openssh-clients"),
        **dict.fromkeys(("pacman", "brew"), "openssh"),
    },
    "python3": {"pacman": "python", "brew": "python"},
    "newuidmap": {"apt-get": "uidmap", "dnf": "shadow-utils", "zypper": "shadow", "pacman": "shadow"},
}


def package_of(program: str, manager: str) -> str:
    return PACKAGES.get(program, {}).get(manager, program)


def root_commands(program: str, manager: str | None) -> tuple[str, ...]:
    """Returns the commands to run as root. There are none for Homebrew or for an unknown package manager."""
    return tuple(command.format(package_of(program, manager or "")) for command in AS_ROOT.get(manager or "", ()))


def install_hint(program: str, manager: str | None) -> str:
    if manager == "brew":
        return f"To install {program}, run: brew install {package_of(program, manager)}"
    if commands := root_commands(program, manager):
        return f"To install {program}, run: " + " && ".join(f"sudo {command}" for command in commands)
    return f"Install {program} with your system's package manager."


def local_install_hint(program: str) -> str:
    import shutil  # here, because the fast path imports this module

    managers = ["brew"] if sys.platform == "darwin" else filter(shutil.which, [*AS_ROOT, "brew"])
    return install_hint(program, next(iter(managers), None))
