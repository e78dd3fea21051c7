"""SSH: ssh-config, ssh-authorize, ssh-mux."""

import re
from pathlib import Path

from invoke.context import Context

from pibox.errors import BadInput
from pibox.output.console import Result, ask, printable
from pibox.tasks.running import command, one_of, run
from pibox.where import Where
from pibox.work import Work
from pibox.workspace import Workspace, find_workspace


@command(at=("box",), sidecar="Print the box's own ~/.ssh-local/config instead.")
def ssh_config(c: Context, sidecar: bool = False, json: bool = False, *, where: Where) -> None:
    """Print a Host block through which ssh, rsync and editors reach the box, with no open port."""

    def in_box(workspace: Workspace) -> Result:
        from pibox.box import ssh_access

        text = (ssh_access.sidecar_text if sidecar else ssh_access.host_block)(workspace, ask)
        return Result(printable(text), {"text": text})

    run(lambda: where.do(Work(in_box)), json)


@command(
    add="Add the line, in place of an earlier one.",
    remove="Remove the line.",
    shell="Grant a shell on this machine, and not only jumps.",
    permit="HOST:PORT that jumps may reach. Can be repeated. Default: *:22",
    file="Default: ~/.ssh/authorized_keys",
)
def ssh_authorize(
    c: Context,
    add: bool = False,
    remove: bool = False,
    shell: bool = False,
    permit: list[str] | None = None,
    file: str | None = None,
    json: bool = False,
) -> None:
    """Show, add or remove the box's jump key in this machine's authorized_keys."""

    def work() -> Result:
        from pibox.box.ssh_access import authorization
        from pibox.output.ssh import authorization_result

        action = one_of(add=add, remove=remove) or "show"
        found = authorization(find_workspace(), ask, action=action, shell=shell, permit=permit or [], file=file)
        return authorization_result(found)

    run(work, json)


@command(
    add="Add the block, or bring it up to date.",
    remove="Remove the block.",
    stop="Stop the master of this alias, or `all`.",
    persist="How long an idle master stays.",
    file="Default: ~/.ssh/config",
)
def ssh_mux(
    c: Context,
    add: bool = False,
    remove: bool = False,
    stop: str | None = None,
    persist: str = "4h",
    file: str = "~/.ssh/config",
    dry_run: bool = False,
    json: bool = False,
) -> None:
    """Manage ControlMaster in this machine's own ssh config, and list its masters."""

    def work() -> Result:
        from pibox.config.values import DURATION
        from pibox.output.ssh import edit_result, masters_result
        from pibox.ssh import mux

        path, action = Path(file).expanduser().absolute(), one_of(add=add, remove=remove, stop=stop)
        if not re.fullmatch(DURATION, persist):
            raise BadInput("usage", "--persist must be a time such as 30m or 4h.")
        if action in ("add", "remove"):
            return edit_result(mux.edit(path, persist if add else None, dry_run=dry_run), dry_run=dry_run)
        one_of(**{"stop": stop, "dry-run": dry_run})
        masters = mux.stop(path, stop) if stop else mux.masters(path)
        return masters_result(path, mux.has_block(path), masters, stopped=bool(stop))

    run(work, json)
