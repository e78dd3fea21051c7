"""Where a command works: in this machine's box, in its native install, or on hosts."""

from contextlib import nullcontext
from typing import NamedTuple

from pibox.errors import BadInput
from pibox.output.console import Result
from pibox.work import Work, with_aim
from pibox.workspace import Workspace, find_workspace, nowhere_if_refused


class Where(NamedTuple):
    native: bool = False
    hosts: tuple[str, ...] = ()
    jobs: int = 4
    sudo: bool = False
    box: str | None = None

    @property
    def is_several(self) -> bool:
        return len(set(self.hosts)) > 1 or "all" in self.hosts

    def do(self, work: Work) -> Result:
        if self.native and self.hosts:
            raise BadInput("usage", "--native means this machine.", "For a host, set native = true in its table.")
        if self.sudo and not self.hosts:
            raise BadInput("usage", "--sudo is for a host.", "Add --host NAME.")
        if self.jobs < 1:
            raise BadInput("usage", "--jobs must be 1 or more.")
        workspace = find_workspace() if self.hosts or not work.is_of_engine else nowhere_if_refused()
        work = work if self.box is None else _in_further_box(self.box, work)
        if self.hosts:
            return self._on_hosts(workspace, work)
        if self.native and work.natively:
            natively = work.natively
            return with_aim("--native", lambda: natively(workspace))
        return work.in_box(workspace)

    def _on_hosts(self, workspace: Workspace, work: Work) -> Result:
        from pibox.hosts.early import logging_in

        with nullcontext() if self.is_several else logging_in(workspace, self.hosts[0]) as begun:
            from pibox import fleet

            jobs = self.jobs if self.is_several else None
            return fleet.on_hosts(workspace, list(self.hosts), work, sudo=self.sudo, jobs=jobs, begun=begun)


def _in_further_box(box: str, work: Work) -> Work:
    def in_box(workspace: Workspace) -> Result:
        named = workspace.for_box(box)
        return with_aim(f"--box {box}", lambda: work.in_box(named))

    def natively(_: Workspace) -> Result:
        raise BadInput("usage", "--box names a container, and a native install has none.")

    return work._replace(in_box=in_box, natively=work.natively and natively)
