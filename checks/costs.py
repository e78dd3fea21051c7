"""What each package adds to pi's start and to its requests, from the record that turn.mjs made."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from .turn_result import TurnResult

CHARACTERS_PER_TOKEN = 4
Request = dict[str, list[dict[str, str]]]  # `tools` with a name and their JSON, and `messages` with a role and text


def _tokens(characters: int) -> int:
    return round(characters / CHARACTERS_PER_TOKEN)


class Costs:
    """Sizes are those of the request for the second prompt, which also has what a package has added since the first."""

    def __init__(self, turn: TurnResult) -> None:
        self.turn, self.report = turn, turn.probe_result.report or {}
        self.request: Request = turn.of_step(1, "request")[0]
        self.text = "".join(message["text"] for message in self.request["messages"])
        self.tool_files = {tool["name"]: tool["file"] for tool in reversed(turn.definitions)}

    def owner(self, file: str) -> str | None:
        """Returns the package, or for an extension that is in none, its file. pi's own parts have no owner."""
        if (name := self.turn.expected.owner(file)) != file:
            return name
        if not file.startswith("/") or "/pibox-probe-" in file:
            return None
        if file.startswith("/dev/shm/pibox/"):
            return "pibox's note"
        source = next((each["name"] for each in self.report["origins"] if each["file"] == file), "")
        return file if source in ("", "auto", "local", "cli") or source.startswith("extension:") else source

    def summary(self) -> dict[str, Any]:
        names = [package.name for package in self.turn.expected.packages if package.register]
        names += filter(
            None, (self.owner(each["file"]) for kind in ("extensions", "skills") for each in self.report[kind])
        )
        sizes: dict[str | None, Counter[str]] = defaultdict(Counter)
        for file, part, characters in self._additions():
            sizes[self.owner(file)][part] += characters
        times, breakers = self._start_times(), set(map(self.owner, self._breakers()))
        packages = [
            {
                "name": name,
                "start_ms": round(min(each[name] for each in times)),
                "prompt_tokens": _tokens(sum(sizes[name].values())),
                "tokens": {part: _tokens(sizes[name][part]) for part in ("tools", "skills", "text")},
                "breaks_cache": name in breakers,
                "tools": [tool for tool, file in self.tool_files.items() if self.owner(file) == name],
            }
            for name in dict.fromkeys(names)
        ]
        total = len(self.text) + sum(len(tool["json"]) for tool in self.request["tools"])
        return {"packages": packages, "request_tokens": _tokens(total), "prefix_changes": self._prefix_changes()}

    def _start_times(self) -> list[dict[str | None, float]]:
        starts: list[dict[str | None, float]] = []
        for times in self.turn.of_step(-1, "times"):
            starts.append(defaultdict(float))
            for file, milliseconds in times.items():
                starts[-1][self.owner(file)] += milliseconds
        return starts

    def _additions(self) -> Iterator[tuple[str, str, int]]:
        """Yields the file, the kind and the length of everything that is in the request because of an extension."""
        offered = {tool["name"]: tool["json"] for tool in self.request["tools"]}
        for tool in (tool for tool in self.turn.definitions if tool["name"] in offered):
            in_the_prompt = sum(len(text) for text in tool["texts"] if text in self.text)
            yield tool["file"], "tools", len(offered[tool["name"]]) + in_the_prompt
        blocks = {
            block[1]: block[0] for block in re.finditer(r"(?s)\s*<skill>\s*<name>(.*?)</name>.*?</skill>", self.text)
        }
        for skill in self.report["skills"]:
            yield skill["file"], "skills", len(blocks.get(skill["name"], ""))
        for edit in self._edits(1).values():
            yield edit["file"], "text", len(edit["added"]) - len(edit["removed"])
        for edit in self._edits(0).values():
            if edit["hook"] == "input":  # the first prompt is still in the request
                yield edit["file"], "text", len(edit["added"]) - len(edit["removed"])
        sent = Counter((each["file"], each["text"]) for each in self.turn.of_prompts("acted") if each["text"])
        for (file, text), times in sent.items():
            yield file, "text", len(text) * min(times, self.text.count(text))

    def _edits(self, step: int) -> dict[tuple[str, str, int], dict[str, Any]]:
        """Returns what each hook did the first time that it ran for this prompt."""
        return {(each["file"], each["hook"], each["index"]): each for each in reversed(self.turn.of_step(step, "edit"))}

    def _pairs_of_requests(self) -> Iterator[tuple[Request, Request]]:
        return pairwise(request for request in self.turn.of_prompts("request") if request)

    def _prefix_changes(self) -> bool:
        prompts = self.turn.expected.prompts
        return any(not _starts_with(later, earlier, prompts) for earlier, later in self._pairs_of_requests())

    def _breakers(self) -> Iterator[str]:
        """Yields the files that changed the prefix. Only the requests themselves can show that it has changed."""
        if not self._prefix_changes():
            return
        for earlier, later in self._pairs_of_requests():
            changed = [
                tool
                for tool in (*earlier["tools"], *later["tools"])
                if tool not in earlier["tools"] or tool not in later["tools"]
            ]
            for name in {tool["name"] for tool in changed}:
                yield self.tool_files.get(name) or self._last_to_choose_tools()
        runs = defaultdict(list)
        for edit in (each for each in self.turn.of_prompts("edit") if each["hook"] != "input"):
            runs[edit["file"], edit["hook"], edit["index"]].append(edit)
        for (file, _, _), edits in runs.items():
            if any(
                _within(later, earlier["of"]) != _within(earlier, earlier["of"]) for earlier, later in pairwise(edits)
            ):
                yield file

    def _last_to_choose_tools(self) -> str:
        files = [each["file"] for each in self.turn.of_prompts("acted") if each["action"] == "setActiveTools"]
        return str(files[-1]) if files else ""


def _within(edit: dict[str, Any], length: int) -> tuple[int, str, str] | None:
    """Returns an edit if it touches the first `length` texts. What comes after them was never cached."""
    is_edit = edit["removed"] or edit["added"]
    return (edit["at"], edit["removed"], edit["added"]) if is_edit and edit["at"] < length else None


def _starts_with(later: Request, earlier: Request, prompts: list[str]) -> bool:
    """Ignores the messages that extensions put after the last prompt or tool result. Those cost only their own size."""
    messages = earlier["messages"]
    is_scripted = [each["role"] == "tool" or any(prompt in each["text"] for prompt in prompts) for each in messages]
    kept = max((number for number, scripted in enumerate(is_scripted, 1) if scripted), default=len(messages))
    return later["tools"] == earlier["tools"] and later["messages"][:kept] == messages[:kept]
