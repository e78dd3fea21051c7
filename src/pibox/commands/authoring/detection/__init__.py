"""Reads a project's own files, and works out the config that follows from them. It runs nothing that it finds."""

from pibox.commands.authoring.detection import devcontainer, go, keys, node, python, rust, version_managers
from pibox.commands.authoring.detection.files import ProjectFiles
from pibox.commands.authoring.detection.findings import Detected, Findings
from pibox.commands.authoring.detection.settling import settled
from pibox.project.config.project import Project

# Where two files disagree, the earlier reader wins.
READERS = (
    version_managers.read,
    python.read_version,
    node.read_version,
    rust.read,
    devcontainer.read,
    python.read_project,
    node.read_project,
    go.read,
    keys.read,
)
OTHER_MANAGERS = ("poetry.lock", "pdm.lock", "Pipfile.lock", "pnpm-lock.yaml", "yarn.lock", "bun.lock", "Gemfile.lock")


def detect(project: Project) -> Detected:
    """`project` has no pibox.toml yet, but may have the user's personal and local config."""
    found = Findings()
    files = ProjectFiles(project, found)
    for read in READERS:
        read(files, found)
    _list_unread(files, found)
    return settled(project, found)


def _list_unread(files: ProjectFiles, found: Findings) -> None:
    advice = "Add the command that installs it to box.on_create."
    for name in filter(files.has, OTHER_MANAGERS):
        found.skip(name, "", f"pibox reads only the lock files of uv and npm. {advice}")
    if files.has("requirements.txt") and not files.has("uv.lock") and not found.runs(r"requirements\.txt"):
        found.skip("requirements.txt", "", f"pibox reads only the lock files of uv and npm. {advice}")
    for folder in files.folders("."):
        for name in filter(files.has, (f"{folder}/uv.lock", f"{folder}/package-lock.json")):
            found.skip(name, "", f"pibox reads only the project's top folder. {advice}")
        if files.has(name := f"{folder}/go.mod") and "go" not in found.tools:
            found.skip(name, "", "pibox reads only the project's top folder. Add go to [tools].")
