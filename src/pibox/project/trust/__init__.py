"""The gate between a config, which the agent can edit, and everything that acts on it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import NamedTuple

from pibox.core import inputs
from pibox.core.advice import advise
from pibox.core.errors import BadInput
from pibox.project import file_changes, last_use
from pibox.project.approved import ApprovedProject
from pibox.project.config.project import Project, load_project, personal_project
from pibox.project.lock.pair import LockPair
from pibox.project.trust import approvals, personal
from pibox.project.trust.approvals import Approvals, Difference, Grants, access_grants
from pibox.project.trust.approved_config import approved_part, whole, with_access_of
from pibox.project.trust.needs import HELPER_BASE, added, approved_names, could_use_one, of_packages, wanted
from pibox.project.workspace import CONFIG_NAME, Workspace

Ask = Callable[[str], bool | None]  # returns None if there is no terminal to ask on


def approved_project(workspace: Workspace, ask: Ask) -> ApprovedProject:
    """Loads the config for a command that acts on it, and refuses it unless all of it is approved."""
    with _loading(workspace) as project:
        require_config(project)
        if workspace.native:
            project.require_native()
        if project.config.is_confined or workspace.native:
            LockPair(project)  # which reads the locks, while they still match the config
        approved = approvals.read(workspace)
    return _require(project, approved, ask, native=workspace.native)


def require_approval(project: Project, ask: Ask, *, native: bool = False) -> ApprovedProject:
    if project.workspace.config_is_lost:
        require_config(project)
    return _require(project, approvals.read(project.workspace), ask, native=native)


def as_approved(workspace: Workspace) -> ApprovedProject:
    """Loads the config for a command that only looks. It never asks, and leaves out what is not approved."""
    with _loading(workspace) as project:
        return _with_helper_base(approved_part_of(project))


def last_approved(workspace: Workspace) -> ApprovedProject:
    """Like `as_approved`, but if the config cannot be read, it returns only the keys that were approved."""
    try:
        return as_approved(workspace)
    except BadInput:
        return _with_helper_base(approved_part(personal_project(workspace), approvals.read(workspace)["grants"]))


def with_present_access(project: ApprovedProject) -> ApprovedProject:
    """For a container that starts long after its command did. It gets the access that is approved now."""
    workspace = project.workspace
    try:
        written = as_written(workspace)
    except BadInput:
        written = personal_project(workspace)
    trusted_once = last_use.read(workspace).trusted_once if _trusts_all() else None
    now = approved_part(written, _approvals(written)["grants"] if trusted_once is None else trusted_once)
    return with_access_of(project, now)


def approved_part_of(project: Project) -> ApprovedProject:
    # A box that was started with PIBOX_TRUST=1 can be looked at without that variable.
    if _trusts_all() or last_use.read(project.workspace).trusted_once == access_grants(project):
        return whole(project)
    return approved_part(project, _approvals(project)["grants"])


def as_written(workspace: Workspace) -> Project:
    """Loads the config for a command that only shows it, edits it or approves it."""
    with _loading(workspace) as project:
        return project


def with_own_edit(before: ApprovedProject, after: Project) -> ApprovedProject:
    """Accepts an edit that the user asked for on the command line, made to a config that was approved."""
    assert after.readings is before.readings
    with_logins = None if before.with_logins is None else before.with_logins | {*added(before, after)}
    return replace(whole(after), with_logins=with_logins, helper_base=before.helper_base)


def changes(project: Project, *, native: bool = False) -> list[Difference]:
    """Returns the difference from what was last approved."""
    approved = _approvals(project)
    return approvals.diff(approved, wanted(project, approved["grants"], native=native))


def is_approved(workspace: Workspace) -> bool:
    return _trusts_all() or not (workspace.config_is_lost or changes(as_written(workspace)))


class Approval(NamedTuple):
    changes: list[Difference]  # what is new for a box
    native: list[Difference]  # what is new for a native install
    logins: list[Difference]  # the sources that may now be fetched with the user's logins


def approve(project: Project) -> Approval:
    workspace, readable = project.workspace, access_grants(project)
    new = wanted(project, readable, native=False)
    with suppress(BadInput):  # a source or the lock cannot be read, so there is nothing to install or fetch yet
        new = wanted(project, readable, native=True) | new
        sources = [] if project.config.is_confined else could_use_one(project)
        new[approvals.LOGINS] = new.get(approvals.LOGINS, {}) | of_packages(whole(project), sources)
    with file_changes.files_mutex(workspace):
        old = approvals.read(workspace)
        approvals.store(workspace, new)
    last_use.update(workspace, personal.keys_of_the_workspace(project), by_user=True)
    lines = {part: approvals.diff(old, {part: grants}) for part, grants in new.items()}
    with_logins = [line for line in lines.get(approvals.LOGINS, ()) if line.is_new]
    return Approval(lines["grants"], lines.get("native", []), with_logins)


@contextmanager
def _loading(workspace: Workspace) -> Iterator[Project]:
    # Without a state folder, no pibox command has written anything, and looking must not create one.
    with file_changes.files_mutex(workspace) if workspace.state.exists() else nullcontext():
        file_changes.recover_abandoned(workspace)
        yield load_project(workspace)


def _approvals(project: Project) -> Approvals:
    approved = approvals.read(project.workspace)
    with suppress(BadInput):  # a command that acts on the config says what is wrong with it
        return personal.carried(project, approved)
    return approved


def _trusts_all() -> bool:
    return inputs.variable("PIBOX_TRUST") == "1"


def require_config(project: Project) -> None:
    workspace = project.workspace
    if workspace.config_is_lost:
        message = f"{workspace.root / CONFIG_NAME} is missing, but this folder's box was set up from it."
        without = "lack its packages and tools"
        without += "" if workspace.displaced == workspace.root else f", and work on all of {workspace.displaced}"
        hint = (
            f"Restore the file. If an agent deleted it, `{advise('undo')}` brings it back. To go on without it, run "
            f"`pibox trust`. A box started here will then {without}."
        )
        raise BadInput("config-missing", message, hint)
    if workspace.config_file is None and (old := LockPair(project).shared) and old.packages:
        message = f"{workspace.lock_file} pins packages, but there is no pibox.toml next to it."
        hint = "Restore pibox.toml. If you want pi with no packages, delete pibox.lock."
        raise BadInput("config-missing", message, hint, unchanged=True)


def _require(project: Project, approved: Approvals, ask: Ask, *, native: bool) -> ApprovedProject:
    trusted_once: Grants | None = access_grants(project) if _trusts_all() else None
    if trusted_once is None and (own := personal.carried(project, approved)) != approved:
        with file_changes.files_mutex(project.workspace):
            last_use.note(project.workspace, workspace_keys=last_use.read(project.workspace).workspace_keys or [])
            approvals.store(project.workspace, {"grants": (approved := own)["grants"]})
    if trusted_once is None and (diff := approvals.diff(approved, wanted(project, approved["grants"], native=native))):
        short = None if native else personal.short_question(project, approved, diff)
        message = short or "\n  ".join([_heading(project, native), *approvals.described(diff)])
        if not ask(f"{message} Allow that?" if short else f"{message}\nApprove?"):
            raise BadInput("not-approved", message, "To approve this, run: pibox trust", unchanged=True)
        # The project keeps what it has read, so this stores what the user was shown even if a file has changed since.
        new = wanted(project, access_grants(project), native=native)
        with file_changes.files_mutex(project.workspace):
            approvals.store(project.workspace, new)
        approved = approvals.read(project.workspace)
    last_use.update(project.workspace, personal.keys_of_the_workspace(project), trusted_once)
    result = _with_helper_base(whole(project))
    if trusted_once is not None or native or project.config.is_confined:  # every source is approved
        return replace(result, with_logins=None)
    return replace(result, with_logins=approved_names(result, approved[approvals.LOGINS]))


def _with_helper_base(project: ApprovedProject) -> ApprovedProject:
    """It holds whatever the config says now, because `undo` needs a helper even after the config is gone."""
    last = last_use.read(project.workspace)
    if not last.helper_base:
        return project
    approved = approvals.read(project.workspace)[approvals.LOGINS].get(HELPER_BASE, "")
    return replace(project, helper_base=approved if last.trusted_once is None else last.helper_base)


def _heading(project: Project, native: bool) -> str:
    workspace = project.workspace
    files = " with ".join(str(layer.file) for layer in project.layers) or workspace.root
    if native:
        return (
            f"With no container, everything that {files} names runs with your own permissions. You have not "
            "approved this yet:"
        )
    return f"{files} changes what the box can access:"
