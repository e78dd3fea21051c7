"""Working with pi: pi, shell, exec, forward. Under plain `invoke`, a command's own arguments must follow `--`."""

from pibox.cli import everyday
from pibox.cli.render.console import Result, ask, outcome
from pibox.cli.selector import Needs, TargetSelector
from pibox.cli.tasks.running import ANYWHERE, command, debugging, passed_on
from pibox.core.errors import BadInput, Interrupted


def _enter(name: str, where: TargetSelector, **switches: bool) -> Result:
    flags: dict[str, list[str]] = {"--jobs": [str(where.jobs)], "--host": list(where.hosts)}
    flags |= {f"--{flag}": [] for flag, is_set in {**switches, "native": where.native}.items() if is_set}
    flags |= {
        flag: [name] for flag, name in {"--box": where.box, "--cluster": where.cluster}.items() if name is not None
    }
    return Result(status=everyday.run(name, everyday.Arguments(flags, passed_on()), debug=debugging()))


@command(
    at=("native", "host", "box"),
    has_json=False,
    trailing="[ARGUMENT...]",
    detach="Start a pi that keeps running when this terminal closes.",
    attach="Return to the pi that --detach started.",
)
def pi(where: TargetSelector, locked: bool = False, detach: bool = False, attach: bool = False) -> Result:
    """Run pi in the box.

    The box is started first, if it has to be. Any other arguments go to pi, and so does --help.

    Examples:
        pibox pi
        pibox pi --detach
        pibox pi -- --continue
    """
    return _enter("pi", where, locked=locked, detach=detach, attach=attach)


@command(at=("native", "host", "box"), has_json=False, trailing="[ARGUMENT...]")
def shell(where: TargetSelector, locked: bool = False) -> Result:
    """Open a shell in the box.

    Any other arguments go to bash.

    Examples:
        pibox shell
    """
    return _enter("shell", where, locked=locked)


@command("exec", at=ANYWHERE, has_json=False, trailing="-- COMMAND...")
def exec_(where: TargetSelector, locked: bool = False) -> Result:
    """Run a command in the box.

    pibox exits with the command's status, or with 125 if it could not start the command.

    Examples:
        pibox exec -- npm test
        pibox exec --host all -- git pull
    """
    return _enter("exec", where, locked=locked)


@command(
    at=("host", "box"),
    has_json=False,
    port="PORT: A port, or LOCAL:BOX for two different ones. Join several with commas.",
)
def forward(where: TargetSelector, port: str) -> Result:
    """Forward a local port to the box, until Ctrl-C.

    For a port that you always need, use box.ports in pibox.toml.

    Examples:
        pibox forward 3000
        pibox forward 8080:80,5432 --host nas
    """
    from pibox.commands.forward import forward
    from pibox.project.config.ports import parse_ports

    try:
        pairs = list(map(parse_ports, port.split(",")))
    except ValueError as error:
        raise BadInput("usage", f"The port {error}.") from None
    if where.is_several:
        raise BadInput("usage", "forward works on one host at a time.")
    needs = Needs(folder=True, runs_pi=False)
    result = outcome(lambda: where.run(lambda workspace: forward(workspace, ask, pairs), needs))
    return Result(status=Interrupted.status) if isinstance(result.error, Interrupted) else result
