"""The channel from a box to the user's desktop. The fast path imports this module, so it imports nothing slow.

It is the stdin and stdout of a second command in the box. So it needs no port, and works wherever a command does.
"""

import json
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from pibox.core.errors import PiboxError
from pibox.project.workspace import Workspace
from pibox.system.exec import Exec, Stream
from pibox.system.terminal import Session
from pibox_entry.protocol import REQUEST_LIMIT

DELAY = 0.3  # seconds. A short command then pays nothing, and the box's programs wait for the channel


@contextmanager
def channel(workspace: Workspace, session: Session, *, is_the_agents: bool = True) -> Iterator[None]:
    """For a container of pibox's own, the project's config does not count."""
    if not (session.on_terminal and session.beside):
        yield
        return
    opened = _Channel(workspace, session.beside, session.name, is_the_agents)
    opened.start()
    try:
        yield
    finally:
        opened.close()


class _Channel(threading.Thread):
    def __init__(self, workspace: Workspace, box: Exec, session: str, is_the_agents: bool) -> None:
        super().__init__(daemon=True)
        self._workspace, self._box, self._session, self._is_the_agents = workspace, box, session, is_the_agents
        self._has_ended, self._stream, self._forwards = threading.Event(), list[Stream](), ExitStack()

    def close(self) -> None:
        self._has_ended.set()
        for stream in self._stream:
            stream.stop()
        self._forwards.close()

    def run(self) -> None:
        if self._has_ended.wait(DELAY):
            return
        box = self._box._replace(own_session=True, stop_signal=signal.SIGKILL)
        serving = box.command("desktop.serve", self._session)
        with suppress(OSError, PiboxError), box.stream(*serving, stdin=True, timeout=None, check=False) as stream:
            self._stream.append(stream)
            self._answer(stream)

    def _answer(self, stream: Stream) -> None:
        """The box's own end passes on only whole lines. Anything else is the agent's, and closes the channel."""
        answers = None
        while not self._has_ended.is_set() and (line := stream.stdout.readline(REQUEST_LIMIT)).endswith(b"\n"):
            from pibox.features.desktop.answers import Answers

            answers = answers or self._forwards.enter_context(Answers(self._workspace, self._box, self._is_the_agents))
            refusal, note, content = answers.to(line)
            head = json.dumps({"refusal": refusal, "note": note, "size": len(content)})
            stream.stdin.write(f"{head}\n".encode() + content)
            stream.stdin.flush()
