"""What went wrong while prompts went through pi, from the record that turn.mjs made."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from .probe_result import ProbeResult

PROMPTS = 2  # the steps after these are the user's own [[checks]]
TOOL_NAME = r"[A-Za-z0-9_-]{1,64}"  # what both OpenAI and Anthropic accept
MESSAGE_LIMIT = 600


class Fault(NamedTuple):
    subject: str  # a package of the config, or else "pi"
    kind: str  # what stays the same from one version of a package to the next, unlike the message
    message: str


class TurnResult:
    def __init__(self, probe_result: ProbeResult) -> None:
        self.probe_result, self.expected = probe_result, probe_result.expected

    def of_step(self, step: int, kind: str) -> list[Any]:
        return [event[kind] for event in self.probe_result.events if kind in event and event["step"] == step]

    def of_prompts(self, kind: str) -> list[Any]:
        """Returns these events of pi's start and of the scripted prompts."""
        return [each for step in range(-1, PROMPTS) for each in self.of_step(step, kind)]

    @property
    def is_complete(self) -> bool:
        return bool(self.of_step(PROMPTS - 1, "finished"))

    @cached_property
    def faults(self) -> list[Fault]:
        if self.probe_result.report is None:
            causes = self.probe_result.faults() or {"": self.probe_result.ending()}
            return [self._fault(file, "start", f"pi does not start. {cause}") for file, cause in causes.items()]
        found = [*self._errors(), *self._schemas(), *self._unanswered(), *self._ending()]
        return list({(fault.subject, fault.kind): fault for fault in reversed(found)}.values())[::-1]

    def _fault(self, file: str, kind: str, message: str) -> Fault:
        owner, message = self.expected.owner(file), message[:MESSAGE_LIMIT]
        if any(package.name == owner for package in self.expected.packages):
            return Fault(owner, kind, message)
        return Fault("pi", f"{file} {kind}", f"{file}: {message}") if file else Fault("pi", kind, message)

    def _errors(self) -> Iterator[Fault]:
        errors = self.of_prompts("error")
        for error in errors:
            thrown = f"{error['name']}: {error['message']}"
            if hook := error["hook"]:
                yield self._fault(error["file"], f"{hook} {error['name']}", f"Its {hook} hook threw {thrown}")
            else:
                message = f"Nothing caught an error in its background work, which ends pi: {thrown}"
                yield self._fault(error["file"] or self._package_in(error["stack"]), f"crash {error['name']}", message)
        known = {error["file"] for error in errors}
        for error in (each for each in self.of_prompts("reported") if each["file"] not in known):
            yield self._fault(error["file"], "reported", f"pi reports an error in it: {error['message']}")

    def _package_in(self, stack: str) -> str:
        places = {stack.find(f"{package.root}/"): package.root for package in self.expected.packages}
        return next((places[place] for place in sorted(places) if place >= 0), "")

    @cached_property
    def definitions(self) -> list[dict[str, Any]]:
        """The tools that extensions have registered, active or not."""
        return list(
            {(tool["file"], tool["name"]): tool for tools in self.of_prompts("definitions") for tool in tools}.values()
        )

    def _schemas(self) -> Iterator[Fault]:
        for tool in self.definitions:
            if problem := _problem_with(tool):
                message = (
                    f"Its tool {tool['name']} has {problem}. A provider may refuse every request that offers the tool."
                )
                yield self._fault(tool["file"], f"schema {tool['name']}", message)

    def _unanswered(self) -> Iterator[Fault]:
        for step in (step for step in range(PROMPTS) if self.of_step(step, "finished")):
            if refusals := self.of_step(step, "refused"):
                yield self._fault("", "refused", f"pi's request to the model failed: {refusals[0]}")
            elif not self.of_step(step, "request"):
                file = next(iter(self.of_step(step, "swallowed")), "")
                message = (
                    "Its input hook kept a prompt from the model." if file else "A prompt did not reach the model."
                )
                yield self._fault(file, "unsent", message)

    def _ending(self) -> Iterator[Fault]:
        has_crashed = any(not error["hook"] for error in self.of_prompts("error"))
        if self.is_complete or has_crashed:
            return
        if limit := next(iter(self.of_prompts("endless")), None):
            senders = [each["file"] for each in self.of_prompts("acted") if each["action"].startswith("send")]
            message = f"The turn never ends: pi was kept going for more than {limit} requests to the model."
            yield self._fault(senders[-1] if senders else "", "endless", message)
        elif running := self.running_hook():
            yield self._fault(
                running["file"], f"{running['hook']} hang", f"Its {running['hook']} hook did not return: {self.end}."
            )
        else:
            yield self._fault(
                "", "hang", f"The turn did not finish: {self.end}. {self.probe_result.output[-300:]}".strip()
            )

    def running_hook(self) -> dict[str, Any] | None:
        """Returns the hook that pi was waiting for when it ended."""
        events = self.probe_result.events
        left = {event["left"] for event in events if "left" in event}
        entered = (event["entered"] for event in reversed(events) if "entered" in event)
        return next((call for call in entered if call["call"] not in left), None)

    @property
    def end(self) -> str:
        result = self.probe_result
        if result.exceeded:
            return f"pi passed the limit on its {next(iter(result.exceeded))}"
        if result.status is None:
            return f"pi made no progress for {self.expected.probe_timeout} s"
        return f"pi exited with status {result.status}"


def _problem_with(tool: dict[str, Any]) -> str | None:
    from jsonschema import Draft202012Validator  # slow to import, and a plain verify has no use for it
    from jsonschema.exceptions import best_match

    if not re.fullmatch(TOOL_NAME, str(tool["name"])):
        return "an invalid name: it may have up to 64 letters, digits, _ and -"
    schema = tool.get("parameters")
    if not isinstance(schema, dict) or schema.get("type") != "object":
        return 'an invalid schema: its parameters need "type": "object"'
    # Without a check of formats, because a pattern is JavaScript's, which Python may not understand.
    if error := best_match(Draft202012Validator(Draft202012Validator.META_SCHEMA).iter_errors(schema)):
        return f"an invalid schema at {'.'.join(map(str, error.absolute_path))}: {error.message[:200]}"
    return None
