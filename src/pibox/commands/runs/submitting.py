"""Turns a request into queued runs. Everything that can be refused is refused here."""

import logging
import os
import time

from pibox.commands.lock import lock_and_build
from pibox.commands.runs.model import require_model
from pibox.commands.runs.records import Order, Records, Run
from pibox.commands.runs.repository import SUBMODULE, Repository
from pibox.commands.runs.request import Request, names_for
from pibox.commands.runs.starting import Starter
from pibox.commands.turn import turn
from pibox.core.errors import BadInput
from pibox.project.approved import ApprovedProject
from pibox.project.trust import Ask, approved_project
from pibox.project.workspace import Workspace
from pibox.system.engine.info import engine_info
from pibox.targets.container.run_box import require_runnable

log = logging.getLogger(__name__)


def submit(workspace: Workspace, ask: Ask, request: Request, *, locked: bool) -> tuple[list[Run], Starter]:
    approved_project(workspace, ask)
    repository, records = Repository(workspace), Records(workspace)
    if not (base := repository.commit_of("HEAD")):
        message = f"A run starts from the last commit, and the repository in {workspace.root} has none yet."
        raise BadInput("no-commit", message, "Commit your files first.")
    _names(request, repository, records)
    starter = starter_for(workspace, ask, repository, locked=locked)
    _require_nothing_hidden(starter.project, repository, base)
    require_model(starter.target, starter.project, starter.build, request.pi_arguments, request.timeout)
    _say_what_is_missing(repository, base)
    order = Order(
        **request._asdict(),
        id=os.urandom(2).hex(),
        base=base,
        host=workspace.remote.host if workspace.remote else None,
        engine=engine_info().id,
    )
    with records.counting():
        named = zip(_names(request, repository, records), request.prompts, strict=True)
        return [
            records.save(Run(name=name, prompt=prompt, order=order, created=time.time())) for name, prompt in named
        ], starter


def starter_for(workspace: Workspace, ask: Ask, repository: Repository, *, locked: bool = False) -> Starter:
    with turn(workspace) as (target, _):
        project, build = lock_and_build(target, ask, locked=locked, to_start=False)
        require_runnable(project, build)
    if project.config.is_confined:
        repository.require_self_contained()
    return Starter(target, project, build, repository)


def _names(request: Request, repository: Repository, records: Records) -> list[str]:
    if "pibox" in (branches := repository.branches()):
        message = "A run's branch is pibox/NAME, which git does not allow beside your branch pibox."
        raise BadInput("name-taken", message, "Rename that branch.")
    return names_for(
        request, {*(each.split("/")[1].lower() for each in branches), *(run.name for run in records.all())}
    )


def _require_nothing_hidden(project: ApprovedProject, repository: Repository, base: str) -> None:
    if project.hidden and (found := repository.files_at(base, project.hidden)):
        message = f"{next(iter(found))} is hidden, but the last commit has it, so the run's clone would show it."
        raise BadInput("config", message, "Commit its removal from git first.")


def _say_what_is_missing(repository: Repository, base: str) -> None:
    if changed := repository.uncommitted():
        others = f" and {len(changed) - 1:,} more" if changed[1:] else ""
        log.warning(
            "The run starts from the commit %s, without your uncommitted changes to %s%s.", base[:8], changed[0], others
        )
    files = repository.files_at(base)
    if SUBMODULE in files.values():
        log.warning("The run's clone has no submodules.")
    attributes = [path for path in files if os.path.basename(path) == ".gitattributes"]
    if any(b"filter=" in repository.content(base, path) for path in attributes[:20]):
        log.warning(
            "The run's clone has no git filters, such as Git LFS. It reads and commits files as git stores them."
        )
