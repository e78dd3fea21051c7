"""Decides what a box gets from the user's desktop. The agent can send any request, so none is trusted."""

import json
import time
from collections import defaultdict
from typing import NamedTuple, Self

from pibox.core.advice import advise
from pibox.core.errors import PiboxError
from pibox.features.desktop.pages import Pages, refusal
from pibox.project import trust
from pibox.project.config.schema import Config
from pibox.project.workspace import Workspace
from pibox.system import desktop
from pibox.system.exec import Exec

PER_MINUTE = {"open": 6, "notify": 10, "image": 20}
PAUSE = 0.05  # after a refusal, so that a flood keeps no core busy
TITLE_LIMIT, BODY_LIMIT = 100, 500


class Answer(NamedTuple):
    refusal: str = ""
    note: str = ""
    content: bytes = b""


class Answers:
    def __init__(self, workspace: Workspace, box: Exec, is_the_agents: bool) -> None:
        self._workspace, self._pages, self._is_the_agents = workspace, Pages(workspace, box), is_the_agents
        self._times = defaultdict[str, list[float]](list)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pages.close()

    def to(self, line: bytes) -> Answer:
        try:
            return self._carry_out(json.loads(line))
        except PiboxError as error:
            reason = error.message
        except (ValueError, RecursionError, OSError):
            reason = "pibox cannot carry out that request."
        time.sleep(PAUSE)
        return Answer(reason)

    def _carry_out(self, request: object) -> Answer:
        match request:
            case {"kind": "open", "url": str(url)}:
                self._count("open")
                if not (config := self._config()).opens_urls:
                    raise refusal(f"This box may not open your browser. {_to_allow('open_urls')}")
                return Answer(note=self._pages.open(url, config.box))
            case {"kind": "image"}:
                self._count("image")
                if not self._config().box.clipboard:
                    raise refusal(f"This box may not read images from your clipboard. {_to_allow('clipboard')}")
                return Answer(content=desktop.clipboard_image())
            case {"kind": "notify", "title": str(title), "body": str(body)}:
                self._count("notify")
                sender = f"pibox, {self._workspace.root.name}"  # so that it cannot pass for another program's
                desktop.notify(_plain(f"{sender}: {title}", TITLE_LIMIT), _plain(body, BODY_LIMIT))
                return Answer()
        raise refusal("pibox knows no such request.")

    def _config(self) -> Config:
        """It is read for each request, so that a change counts as soon as it is approved."""
        if not self._is_the_agents:
            return Config()
        return trust.with_present_access(trust.as_approved(self._workspace)).config

    def _count(self, kind: str) -> None:
        recent = self._times[kind] = [each for each in self._times[kind] if each > time.monotonic() - 60]
        if len(recent) >= PER_MINUTE[kind]:
            raise refusal(
                f"The box is over its limit of {PER_MINUTE[kind]} such requests in a minute, so wait a little."
            )
        recent.append(time.monotonic())


def _to_allow(key: str) -> str:
    return f"To allow that, pibox.toml needs `{key} = true` in [box], approved with `{advise('trust')}`."


def _plain(text: str, limit: int) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text[:limit])
