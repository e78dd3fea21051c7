"""Work with pi: pi, shell, exec, forward. Through Invoke, a command's arguments follow `--`."""

from invoke.context import Context

from pibox.errors import BadInput, Interrupted
from pibox.hot.entering import enter
from pibox.output.console import Result, ask, outcome
from pibox.tasks.running import ANYWHERE, command, debugging, finish, passed_on, run
from pibox.where import Where
from pibox.work import Work
from pibox.workspace import Workspace


def _enter(name: str, where: Where, **switches: bool) -> None:
    flags = [f"--{flag}" for flag, is_set in {**switches, "native": where.native}.items() if is_set]
    flags += [f"--jobs={where.jobs}", *(f"--host={host}" for host in where.hosts)]
    flags += [] if where.box is None else [f"--box={where.box}"]
    finish(enter(name, [*flags, *passed_on()], debug=debugging()))


@command(at=("native", "host", "box"), detach="Start a pi that outlives this terminal.", attach="Return to that pi.")
def pi(c: Context, locked: bool = False, detach: bool = False, attach: bool = False, *, where: Where) -> None:
    """Run pi in the box. Other arguments are pi's."""
    _enter("pi", where, locked=locked, detach=detach, attach=attach)


@command(at=("native", "host", "box"))
def shell(c: Context, locked: bool = False, *, where: Where) -> None:
    """Open a login shell in the box. Other arguments are bash's."""
    _enter("shell", where, locked=locked)


@command("exec", at=ANYWHERE)
def exec_(c: Context, locked: bool = False, *, where: Where) -> None:
    """Run a command in the box: exec -- COMMAND [ARGUMENT...]"""
    _enter("exec", where, locked=locked)


@command(at=("host", "box"), port="PORT or HERE:THERE. Several are joined by commas.")
def forward(c: Context, port: str, *, where: Where) -> None:
    """Lead a port of this machine's loopback to the box's, until Ctrl-C: forward PORT"""

    def work() -> Result:
        from pibox.box import forward as forwarding
        from pibox.box.lifecycle import running_box
        from pibox.config.ports import parse_ports
        from pibox.native.site import Site

        try:
            pairs = list(map(parse_ports, port.split(",")))
        except ValueError as error:
            raise BadInput("usage", f"The port {error}.") from None
        if where.is_several:
            raise BadInput("usage", "forward works on one host at a time.")

        def in_box(workspace: Workspace) -> Result:
            target = running_box(workspace, ask).target._replace(id=workspace.name)  # holds across a recreate
            forwarding.forward(pairs, [*target.prefix(["--interactive"]), "/usr/bin/python3"])

        def natively(workspace: Workspace) -> Result:
            forwarding.forward(pairs, [Site(workspace).facts.python or "python3"])

        result = outcome(
            lambda: where.do(Work(in_box, natively, makes_workspace=True, runs_pi=False)), debug=debugging()
        )
        return Result(status=Interrupted.status) if isinstance(result.error, Interrupted) else result

    run(work)
