"""Makes sure that someone has decided whether pi loads the project's own `.pi`. Unattended, pi skips it in silence."""

import logging
from pathlib import PurePosixPath
from typing import Any

from pibox.core.errors import BadInput
from pibox.core.files import write_atomically
from pibox.project.approved import ApprovedProject
from pibox.project.trust import Ask
from pibox.targets.pod.objects import WORKSPACE
from pibox.targets.repository import Repository

log = logging.getLogger(__name__)
NAMES = ("settings.json", "mcp.json", "extensions", "skills", "prompts", "themes", "SYSTEM.md", "APPEND_SYSTEM.md")
NEED_TRUST = [*(f".pi/{name}" for name in NAMES), ".agents/skills"]
YES, NO = "--approve", "--no-approve"


def flags_for(
    project: ApprovedProject, repository: Repository, base: str, found: dict[str, Any], given: list[str], ask: Ask
) -> list[str]:
    """Returns what pi needs beside the `given` arguments. `found` is from pibox_entry.readers.logins."""
    if {YES, NO, "-a", "-na"} & {*given} or not (files := repository.files_at(base, NEED_TRUST)):
        return []
    folder = PurePosixPath(WORKSPACE if project.workspace.cluster else project.workspace.folder)
    by_default = found.get("default_trust") or project.config.settings.get("defaultProjectTrust")
    if by_default in ("always", "never") or {*map(str, (folder, *folder.parents))} & {*found.get("decided", ())}:
        return []
    what, file = next(iter(files)).partition("/")[0], project.workspace.state / "pi-in-runs"
    if not file.exists():
        answer = ask(f"This project has its own {what}, with settings or code for pi. Should pi load it in runs?")
        if answer is None:
            message = f"This project has its own {what}, and pi has not been told whether to trust it."
            raise BadInput("usage", message, f"To load it, add `-- {YES}`. To go without it, add `-- {NO}`.")
        write_atomically(file, (YES if answer else NO).encode())
    if file.read_text() == YES:
        return [YES]
    log.info("pi will not load this project's %s, as you chose. To load it, add `-- %s`.", what, YES)
    return [NO]
