"""Work in the box: pi, shell, exec. Through Invoke, their arguments follow `--`."""

from invoke.context import Context

from pibox import hot
from pibox.tasks.running import command, debugging, finish, passed_on


def _enter(name: str, locked: bool) -> None:
    finish(hot.enter(name, [*(["--locked"] if locked else []), *passed_on()], debug=debugging()))


@command()
def pi(c: Context, locked: bool = False) -> None:
    """Run pi in the box. Other arguments are pi's."""
    _enter("pi", locked)


@command()
def shell(c: Context, locked: bool = False) -> None:
    """Open a login shell in the box. Other arguments are bash's."""
    _enter("shell", locked)


@command("exec")
def exec_(c: Context, locked: bool = False) -> None:
    """Run a command in the box: exec -- COMMAND [ARGUMENT...]"""
    _enter("exec", locked)
