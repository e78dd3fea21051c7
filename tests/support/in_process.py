"""A workspace whose `pibox` commands run in the test's own process. That is quick, and allows a fake machine."""

import io
import os
import signal
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from unittest import mock

import pytest

from pibox.cli.main import main
from tests.support.project import Project


class InProcess(Project):
    def pibox(self, *arguments, status=0, env=None, cwd=None):
        on_terminate = signal.getsignal(signal.SIGTERM)
        with (
            mock.patch.object(sys, "argv", ["pibox", *map(str, arguments)]),
            mock.patch.dict(os.environ, self.env | (env or {})),
            chdir(cwd or self.root),
            redirect_stdout(io.StringIO()) as stdout,
            redirect_stderr(io.StringIO()) as stderr,
            pytest.raises(SystemExit) as ended,
        ):
            main()
        signal.signal(signal.SIGTERM, on_terminate)
        done = subprocess.CompletedProcess(arguments, ended.value.code, stdout.getvalue(), stderr.getvalue())
        assert status in (None, done.returncode), f"{arguments} gave {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done


class OnFakeMachine(InProcess):
    def __init__(self, folder, machine, name="project"):
        super().__init__(folder, name)
        self.machine, self.engine = machine, machine.engine

    @property
    def box(self):
        """The workspace's container, as `docker inspect` would print it."""
        return self.engine.container(self.container)

    @property
    def guard(self):
        return self.box and self.engine.container(self.box["Config"]["Labels"]["dev.pibox.guard-id"])

    @property
    def keeper(self):
        return self.engine.container(f"{self.container}-keeper")

    @property
    def checkpoints(self):
        """The volume that has them."""
        return f"{self.container}-snapshots"

    def neighbour(self, name):
        """Returns another workspace of the same user, on the same engine."""
        return OnFakeMachine(self.root.parent, self.machine, name).with_pi_locked()

    def pibox(self, *arguments, **options):
        """Afterwards `machine.commands` and `engine.events` hold what this one command did."""
        self.machine.commands.clear()
        self.engine.events.clear()
        return super().pibox(*arguments, **options)
