"""SSH: ssh-config, ssh-authorize, ssh-mux."""

import re

from pibox.command.selector import CONTAINER
from pibox.command.task import command, one_of
from pibox.core import times
from pibox.core.errors import BadInput
from pibox.core.paths import user_path
from pibox.project.workspace import Workspace
from pibox.system.console import Result, ask, printable


@command(at=("box",), needs=CONTAINER, sidecar="Print the ssh config that is used inside the box instead.")
def ssh_config(workspace: Workspace, sidecar: bool = False) -> Result:
    """Print an ssh config entry that lets an editor connect to the box.

    ssh and rsync can use it too. It opens no port.

    Examples:
        pibox ssh-config
    """
    from pibox.features.ssh import access

    text = (access.sidecar_text if sidecar else access.host_block)(workspace, ask)
    return Result(printable(text), {"text": text})


@command(
    add="Add the box's key, replacing an earlier one.",
    remove="Remove the box's key.",
    shell="Also let the box run commands on this machine.",
    permit="HOST:PORT: Let the box jump only to this address. Can be repeated. The default is *:22.",
    file="FILE: The file to change. The default is ~/.ssh/authorized_keys.",
)
def ssh_authorize(
    workspace: Workspace,
    add: bool = False,
    remove: bool = False,
    shell: bool = False,
    permit: list[str] | None = None,
    file: str | None = None,
) -> Result:
    """Let the box use this machine as an SSH jump host.

    This needs host_access = true under [ssh]. With no flag, it shows the line for authorized_keys and changes nothing.

    Examples:
        pibox ssh-authorize --add --permit nas.lan:22
    """
    from pibox.features.ssh.access import authorization, authorization_result

    action = one_of(add=add, remove=remove) or "show"
    found = authorization(workspace, ask, action=action, shell=shell, permit=permit or [], file=file)
    return authorization_result(found)


@command(
    add="Add a ControlMaster block to your ssh config, or update it.",
    remove="Remove that block.",
    stop="ALIAS: Close the shared connection to this host, or to `all`.",
    persist="TIME: How long an idle connection stays open. The default is 4h.",
    file="FILE: The file to change. The default is ~/.ssh/config.",
)
def ssh_mux(
    add: bool = False,
    remove: bool = False,
    stop: str | None = None,
    persist: str = "4h",
    file: str = "~/.ssh/config",
    dry_run: bool = False,
) -> Result:
    """Make ssh on this machine reuse its connections.

    With no flag, it lists the shared connections that are open.

    Examples:
        pibox ssh-mux --add --dry-run
        pibox ssh-mux --stop all
    """
    from pibox.features.ssh import mux
    from pibox.features.ssh.mux import edit_result, masters_result
    from pibox.project.config.values import SSH_TIME

    path, action = user_path(file).absolute(), one_of(add=add, remove=remove, stop=stop)
    if not re.fullmatch(SSH_TIME, persist):
        raise BadInput("usage", f"--persist must be a duration such as {times.EXAMPLES}.")
    if action in ("add", "remove"):
        return edit_result(mux.edit(path, times.for_ssh(persist) if add else None, dry_run=dry_run), dry_run=dry_run)
    one_of(stop=stop, dry_run=dry_run)
    masters = mux.stop(path, stop) if stop else mux.masters(path)
    return masters_result(path, mux.has_block(path), masters, stopped=bool(stop))
