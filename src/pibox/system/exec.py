"""Runs commands in one place: on a machine, in a container, or in a pod. The fast path imports this module."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import IO, Any, NamedTuple

from pibox.core import resources
from pibox.core.advice import advise
from pibox.core.errors import PiboxError, StepFailed
from pibox.core.process import BLOCK, Done, Input, LastOutput, TimedOut, time_limit
from pibox.system.machine import Machine
from pibox_entry import protocol

SHORT, LONG = 120, 12 * 3600  # seconds
STOP_TIME = 5
# The arguments with which any Python starts the pibox_entry of this pibox.
_PATHS = [str(resources.ENTRY.parent), str(resources.SSH.parent)]
_MAIN = f"import sys; sys.path += {_PATHS!r}; from pibox_entry.__main__ import main; main(*sys.argv[1:])"
ENTRY_HERE = (sys.executable, "-IS", "-X", "utf8", "-c", _MAIN)


class EntryFailed(StepFailed):
    """pibox_entry has answered with an error."""


class OtherProtocol(StepFailed):
    def __init__(self) -> None:
        message = "The box is out of date, because another version of pibox has built its image."
        super().__init__("box-stale", message, f"To replace it, run: {advise('recreate')}")


class Stream:
    """A command that is running."""

    def __init__(self, process: subprocess.Popen[bytes], stop_signal: int, *, with_group: bool) -> None:
        assert process.stdout
        self._process, self._stop_signal, self._with_group = process, stop_signal, with_group
        self._errors = LastOutput(process.stderr) if process.stderr else None
        self.stdout: IO[bytes] = process.stdout

    @property
    def stdin(self) -> IO[bytes]:
        assert self._process.stdin
        return self._process.stdin

    @property
    def errors(self) -> str:
        """The end of its stderr. Ask only once it has ended."""
        return self._errors.text() if self._errors else ""

    def end_input(self) -> None:
        if self._process.stdin:
            with suppress(BrokenPipeError):
                self._process.stdin.close()

    def wait(self) -> int:
        """Drops the rest of its output, and returns its status. That is negative if it was stopped."""
        self.end_input()
        while self.stdout.read(BLOCK):
            pass
        return self._process.wait()

    def stop(self) -> None:
        """Another thread may call this."""
        self._send(self._stop_signal)

    def close(self) -> None:
        self.stop()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(STOP_TIME)
        self._send(signal.SIGKILL)
        self._process.wait()
        self.end_input()
        self.stdout.close()

    def _send(self, number: int) -> None:
        if self._process.poll() is None:
            with suppress(ProcessLookupError, PermissionError):
                (os.killpg if self._with_group else os.kill)(self._process.pid, number)


class Exec(NamedTuple):
    """A command line is `head`, then options for that client, then `tail`, and then the command."""

    machine: Machine
    head: Sequence[str] = ()
    tail: Sequence[str] = ()
    input_option: str = ""  # with which the client passes its stdin on
    entry: Sequence[str] = (protocol.PROGRAM,)  # starts pibox_entry there
    explain: Callable[[Done], PiboxError] | None = None  # a failure
    explain_silence: Callable[[float], PiboxError] | None = None  # after that many seconds
    # For a place that lasts for one command, such as a helper container. It yields the real `Exec`.
    for_each_command: Callable[[], AbstractContextManager[Exec]] | None = None
    own_session: bool = False  # the client then hears no Ctrl-C, and is stopped together with its children
    stop_signal: int = signal.SIGTERM

    def within(self, *wrapper: str) -> Exec:
        """Returns the same place, with this command around each one."""
        return self._replace(tail=[*self.tail, *wrapper])

    def argv(self, *command: str, with_input: bool = False, options: Sequence[str] = ()) -> list[str]:
        """Returns a command line for `machine`."""
        passing = [self.input_option] if with_input and self.input_option else []
        return [*self.head, *passing, *options, *self.tail, *command]

    def local_argv(self, *command: str, with_input: bool = False) -> list[str]:
        """Returns a command line that another program on this machine can run."""
        return [*self.machine.prefix(), *self.argv(*command, with_input=with_input)]

    def run(self, *command: str, stdin: Input = b"", timeout: float = SHORT, check: bool = True) -> Done:
        with self._opened() as place:
            try:
                argv = place.argv(*command, with_input=bool(stdin))
                done = self.machine.run(argv, stdin=stdin, timeout=timeout, check=False)
            except TimedOut:
                if not place.explain_silence:
                    raise
                raise place.explain_silence(timeout) from None
        if check and done.status:
            raise self.failure(done)
        return done

    @contextmanager
    def stream(
        self,
        *command: str,
        stdin: IO[bytes] | bool = False,
        merged: bool = False,
        bulk: bool = False,
        timeout: float | None = LONG,
        check: bool = True,
        env: Mapping[str, str] | None = None,
    ) -> Iterator[Stream]:
        """Starts a command, which is stopped after `timeout` seconds, and at the end of the block.

        With `check`, the end of the block first waits for it, and raises if it has failed. With `stdin=True`, the block
        writes its input. With `merged`, its stderr is part of its stdout. `bulk` gives it large pipes, of which Linux
        lets a user have only a few.
        """
        source = {True: subprocess.PIPE, False: subprocess.DEVNULL}[stdin] if isinstance(stdin, bool) else stdin
        with self._opened() as place:
            process = self.machine.spawn(
                argv := place.argv(*command, with_input=bool(stdin)),
                stdin=source,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT if merged else subprocess.PIPE,
                pipesize=BLOCK if bulk else -1,
                start_new_session=place.own_session,
                env=env,
            )
            running, status = Stream(process, place.stop_signal, with_group=place.own_session), 0
            started = time.monotonic()
            try:
                with nullcontext() if timeout is None else time_limit(timeout, running.stop):
                    yield running
                    status = running.wait() if check else 0
            except BrokenPipeError:
                if stdin is not True or not (check and (status := running.wait())):  # otherwise its stderr says why
                    raise
            finally:
                running.close()
        if status and timeout is not None and time.monotonic() - started >= timeout:
            raise place.explain_silence(timeout) if place.explain_silence else TimedOut("os", argv, timeout)
        if status:
            raise self.failure(Done(argv, status, b"", running.errors.encode()))

    def call(self, name: str, /, *, timeout: float = SHORT, **arguments: object) -> Any:
        """Returns the result of one of pibox_entry's commands. Its arguments, which may be secret, use stdin."""
        request = json.dumps({"protocol": protocol.NUMBER, "arguments": arguments}).encode() + b"\n"
        done = self.run(*self.entry, protocol.CALL, name, stdin=request, timeout=timeout, check=False)
        if done.status == protocol.OTHER_PROTOCOL:
            raise OtherProtocol
        if done.status or not done.stdout.endswith(b"\n"):  # a client can exit with 0 after it has lost the end
            raise self.failure(done._replace(stdout=b""))
        answer = json.loads(done.stdout)
        if "error" in answer:
            raise EntryFailed(answer["error"]["code"], answer["error"]["message"])
        return answer["result"]

    def command(self, name: str, *arguments: str) -> list[str]:
        """Returns one of pibox_entry's commands that read or write a stream."""
        return [*self.entry, name, *arguments]

    def failure(self, done: Done) -> PiboxError:
        if self.explain:
            return self.explain(done)
        self.machine.require()
        cause = done.stderr_tail or "it was ended"
        return StepFailed("os", f"A command on {self.machine.label} failed: {cause}", detail=cause)

    def _opened(self) -> AbstractContextManager[Exec]:
        return self.for_each_command() if self.for_each_command else nullcontext(self)
