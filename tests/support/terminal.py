"""A real pty around a command."""

import fcntl
import os
import select
import struct
import termios
import time
from contextlib import suppress


class Terminal:
    def __init__(self, project, *arguments, size=(40, 120), env=None, **options):
        self.master, far = os.openpty()
        self.resize(*size)
        self.screen = ""

        def take_it():
            os.setsid()
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)

        streams = dict.fromkeys(("stdin", "stdout", "stderr"), far)
        self.process = project.start(
            *arguments, env={"TERM": "xterm-256color", **(env or {})}, preexec_fn=take_it, **streams, **options
        )
        os.close(far)

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def drag_to(self, rows, columns):
        """Until the command prints that as `[ROWS COLUMNS]`. The engine's client misses a resize while it starts."""
        for _ in range(30):
            self.resize(rows, columns + 1)
            self.resize(rows, columns)
            if any(self.expect("]").endswith(f"[{rows} {columns}") for _ in range(10)):
                return
        raise AssertionError("the new size never got through")

    def type(self, text):
        os.write(self.master, text.encode())

    def expect(self, text, seconds=120):
        """Gives all that was shown up to it, and forgets that."""
        deadline, raw = time.monotonic() + seconds, b""
        while text not in self.screen + raw.decode(errors="replace"):
            ready = select.select([self.master], [], [], max(0, deadline - time.monotonic()))[0]
            try:
                assert ready, f"no {text!r} in {self.screen + raw.decode(errors='replace')!r}"
                raw += os.read(self.master, 2**16)
            except OSError:
                raise AssertionError(f"it ended without {text!r}: {self.screen}{raw!r}") from None
        before, _, self.screen = (self.screen + raw.decode(errors="replace")).partition(text)
        return before

    def status(self):
        deadline = time.monotonic() + 120
        while self.process.poll() is None:
            assert time.monotonic() < deadline, "it never ended"
            if self.master >= 0 and select.select([self.master], [], [], 0.05)[0]:
                with suppress(OSError):
                    self.screen += os.read(self.master, 2**16).decode(errors="replace")
        return self.process.returncode

    def close(self):
        if self.master >= 0:
            os.close(self.master)
        self.master = -1

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
        self.process.kill()
        self.process.wait()
