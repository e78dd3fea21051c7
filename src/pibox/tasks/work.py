"""Work with pi: pi, shell, exec. Through Invoke, their arguments follow `--`."""

from invoke.context import Context

from pibox import hot
from pibox.tasks.running import ANYWHERE, command, debugging, finish, passed_on
from pibox.where import Where


def _enter(name: str, locked: bool, where: Where) -> None:
    flags = [*(["--locked"] if locked else []), *(["--native"] if where.native else []), f"--jobs={where.jobs}"]
    finish(hot.enter(name, [*flags, *(f"--host={host}" for host in where.hosts), *passed_on()], debug=debugging()))


@command(at=("native", "host"))
def pi(c: Context, locked: bool = False, *, where: Where) -> None:
    """Run pi in the box. Other arguments are pi's."""
    _enter("pi", locked, where)


@command(at=("native", "host"))
def shell(c: Context, locked: bool = False, *, where: Where) -> None:
    """Open a login shell in the box. Other arguments are bash's."""
    _enter("shell", locked, where)


@command("exec", at=ANYWHERE)
def exec_(c: Context, locked: bool = False, *, where: Where) -> None:
    """Run a command in the box: exec -- COMMAND [ARGUMENT...]"""
    _enter("exec", locked, where)
