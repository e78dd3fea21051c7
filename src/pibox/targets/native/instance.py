"""A native install that is in use: its status, and the user's commands in it."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from pibox.core import resources
from pibox.project.approved import ApprovedProject
from pibox.system import terminal
from pibox.system.exec import Exec
from pibox.system.terminal import Session
from pibox.targets import sessions
from pibox.targets.native.install import NativeInstall, entering
from pibox.targets.protocol import Report, Status, UserCommand
from pibox.verify.probe import Subject

log = logging.getLogger(__name__)
CONTAINER_TABLES = ("image", "box", "services", "ssh")
STILL_APPLIED = ("image.ca_certificates", "box.env", "box.pass_env", "box.snapshots")
# ssh passes on no signal, and exits with 255 for any command that a signal ended. This shell stays around the command,
# so that pibox can signal its process group and learn the real status.
SUPERVISE = """
. "$0"; echo $$ >"$0"
trap : INT TERM HUP QUIT USR1 USR2
exec 3>&2 2>/dev/null
(exec "$@" 2>&3 3>&-)
exit $?
"""
SIGNAL = 'for _ in 1 2 3 4 5; do kill -s "$1" -- "-$(grep -x "[0-9]*" "$0")" && exit; sleep 1; done; exit 1'


def is_ignored(key: str) -> bool:
    return key.partition(".")[0] in CONTAINER_TABLES and key not in STILL_APPLIED


def install_status(install: NativeInstall, project: ApprovedProject, seen: dict[str, Any], *, stale: bool) -> Status:
    """`seen` is the install's answer to `look` or `switch`."""
    state = "installed" if seen["generation"] else "absent"
    tables = project.config.model_dump(include=set(CONTAINER_TABLES), exclude_defaults=True)
    ignored = list(filter(is_ignored, (f"{table}.{key}" for table, keys in tables.items() for key in keys)))
    described: dict[str, object] = {"root": install.root, "agent": install.facts.agent, "launcher": None, "node": None}
    rows = [("install", f"{install.root}, {state}{', out of date' if stale else ''}"), ("agent", install.facts.agent)]
    if seen["generation"]:
        path, version = seen["node"]["path"], seen["node"]["version"]
        described |= {"launcher": install.launcher, "node": {"path": path, "version": version}}
        origin = "from conda-forge" if "/programs/node-" in path else f"at {path}"
        rows += [("node", f"{version}, {origin}"), ("pi", install.launcher)]
    if ignored:
        rows.append(("note", f"These keys need a container, so they are ignored: {', '.join(ignored)}"))
    fields = {"container": None, "image": None, "volume": None, "not_applied": ignored, "native": described}
    return Status(install.workspace, state, stale, Report(**seen["report"] or {}), rows, fields)


@dataclass(frozen=True)
class ActiveInstall:
    install: NativeInstall
    project: ApprovedProject | None = None  # with `seen`, only after `activate`
    seen: dict[str, Any] = field(default_factory=dict)
    stale = False  # a running pi never keeps an install from being replaced

    def converged(self) -> Status:
        assert self.project
        return install_status(self.install, self.project, self.seen, stale=False)

    @contextmanager
    def session(self, command: UserCommand) -> Iterator[Session]:
        for problem in self.converged().report.problems if self.project else ():
            log.warning("%s", problem)
        there, folder = self.install.machine, sessions.starting_folder(self.install.workspace)
        marks = ["env", self._workspace_variable, f"PIBOX_SESSION={command.session}"] if command.session else []
        marks += [word for name, text in sessions.notices(command).items() for word in ("env", f"{name}={text}")]
        argv = [*marks, *entering(self.install.current, str(folder)), *self._argv(command)]
        if not there.host:
            yield Session(there, argv, command.on_terminal, None)
            return
        names = [*(self.project.config.box.pass_env if self.project else ())]
        names += terminal.VARIABLES if command.on_terminal else ()
        values = {name: os.environ[name] for name in names if name in os.environ}
        with there.private_file(terminal.exports(values)) as file:

            def send_signal(name: str) -> bool:
                return not there.run(["sh", "-c", SIGNAL, file, name], timeout=30, check=False).status

            yield Session(there, ["sh", "-c", SUPERVISE, file, *argv], command.on_terminal, send_signal)

    def keeper(self) -> Exec | None:
        if not (self.project and self.project.config.box.snapshots):
            return None
        keeper = f"{self.install.current}/opt/pibox/checkpoints/keeper"
        return Exec(self.install.machine).within("env", self._workspace_variable, keeper)

    @property
    def _workspace_variable(self) -> str:
        return f"PIBOX_WORKSPACE={self.install.workspace.folder}"

    def _argv(self, command: UserCommand) -> list[str]:
        if command.login_shell:  # it is not started as one, since that would reset PATH and so lose this pi
            is_interactive = command.on_terminal and not command.argv
            return [self.install.facts.variables.get("SHELL", "sh")] if is_interactive else ["bash", *command.argv]
        suspendable = [self.install.python, "-IS", "-c", (resources.IMAGES / "bin/suspendable").read_text("utf-8")]
        argv = sessions.in_tmux_if_asked(command, self.install.workspace.name, suspendable)
        return [*suspendable, *argv] if self.install.machine.host and command.on_terminal and argv[0] == "pi" else argv

    def settings(self, reset: list[str]) -> dict[str, Any]:
        return self.install.ask("settings", reset=reset)

    def subject(self) -> Subject:
        install = self.install
        return install.subject(install.current, install.facts.home, install.facts.agent, str(install.workspace.folder))
