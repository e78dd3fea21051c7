"""No argument is dropped. The commands and flags come from the namespace, so a new one of either is covered."""

import shlex
from functools import wraps

import pytest

from pibox.cli import everyday
from pibox.cli.commands import namespace
from pibox.command.selector import TargetSelector
from pibox.core import times
from pibox.core.errors import BadInput
from pibox.features.box import entering
from pibox.features.runs.request import seconds_of
from pibox.features.verify.usage import moment
from pibox.project.config.schema import Config
from pibox.system import console

PASS_ANYTHING_ON = ("pi", "shell", "exec")


def mistakes(context):
    """Yields the arguments of each command line that must be refused."""
    task, required = namespace[context.name], ["1" for _ in context.positional_args]
    for flag, argument in context.flags.items():
        others = [] if argument.positional else required
        if not argument.takes_value:
            if context.name not in PASS_ANYTHING_ON:
                yield [*others, f"{flag}=false"]
            continue
        yield from ([*others, *words] for words in ([flag], [flag, ""], [f"{flag}="], [flag, " "], [flag, "--", "x"]))
        yield from ([*others, flag, each] for each in context.flags)
        if argument.kind is not list:
            yield [*others, flag, "1", flag, "2"]
    if context.name in PASS_ANYTHING_ON:
        return
    yield from ([*required, "--no-such-flag"], ["--no-such-flag"], [""])
    if not (task.bare and context.args[task.bare].kind is list):
        yield [*required, *(["1"] if task.bare else []), "stray"]
    if not task.trailing:
        yield from ([*required, "--", *words] for words in ([], ["--dry-run"], ["--host", "nas"]))
    elif "PATH" in task.trailing:
        yield from ([*required, "--", *words] for words in ([], [""], ["a", ""]))


@pytest.mark.parametrize("context", namespace.to_contexts(), ids=lambda context: context.name)
def test_an_empty_value_or_a_stray_word_is_a_usage_error(fake, monkeypatch, context):
    reached, task = [], namespace[context.name]
    monkeypatch.setattr(task, "body", wraps(task.body)(lambda *_, **named: reached.append(named)))
    monkeypatch.setattr(entering, "run", lambda *given, **_: reached.append(given) or 0)
    for words in mistakes(context):
        done = fake.pibox(context.name, *words, status=125 if context.name in PASS_ANYTHING_ON else 2)
        assert (done.stderr.startswith("pibox: ") or '"usage"' in done.stdout) and not reached, words
    fake.pibox(context.name, *("1" for _ in context.positional_args))
    assert reached


def test_a_mistake_in_a_later_command_stops_the_earlier_ones(fake):
    fake.pibox("up")
    assert "--to needs a value" in fake.pibox("down", "backup", "--to", "", status=2).stderr and fake.box


def test_a_command_that_is_given_twice_runs_twice(fake):
    fake.pibox("up")
    fake.pibox("down", "up", "down")
    of_the_box = [event for event, name in fake.engine.events if "-guard-" not in name and "-keeper" not in name]
    assert [event for event in of_the_box if event in ("create", "remove")] == ["remove", "create", "remove"]


@pytest.mark.parametrize(
    ("line", "is_mixed"),
    [
        ("down up --host nas", True),
        ("down --host nas up --host other", True),
        ("down up --cluster work", True),
        ("down up --native", True),
        ("down --box a up", True),
        ("down up --worktree fix", True),
        ("lock up --host nas", True),
        ("down --host nas up --host nas", False),
        ("trust up --host nas", False),
        ("down down --host nas", False),
        ("lock up --box a verify --box a", False),
        ("up --worktree fix verify --box fix", False),
    ],
)
def test_commands_in_a_row_work_on_one_target(fake, monkeypatch, line, is_mixed):
    ran = []
    monkeypatch.setattr(TargetSelector, "run", lambda *_: ran.append(1) or console.Result())
    said = fake.pibox(*line.split(), status=2 if is_mixed else 0).stderr
    assert ("different targets" in said, not ran) == (is_mixed, is_mixed)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run --model m x", "pi's own flags follow `--`"),
        ("run x --detatch", "Did you mean `pibox run --detach`?"),
        ("run fix the tests", "Put the prompt in quotes."),
        ("restore --dry-run", "Unknown flag: --dry-run"),
        ("restore ~nobody-of-this-name.tar", "~nobody-of-this-name.tar"),
    ],
)
def test_the_message_names_the_mistake(fake, line, message):
    said = fake.pibox(*shlex.split(line), status=2).stderr
    assert message in said and "hit a bug" not in said


def test_a_tilde_that_names_no_user_is_part_of_the_name(fake):
    fake.pibox("up", "backup", "--to", "~x.tar")
    assert (fake.root / "~x.tar").is_file()


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("1.5h", 5400), ("1h30m", 5400), ("1w", 7 * 86400)])
def test_every_duration_has_the_same_grammar(text, seconds):
    assert times.seconds_in(text) == seconds_of(text) == seconds
    assert times.as_text(times.ago(f"{seconds + 60}s")) < moment(text) < times.as_text(times.ago(f"{seconds - 60}s"))
    config = Config.model_validate({"pi": {"min_release_age": text}, "ssh": {"control_persist": text}})
    assert times.seconds_in(persist := times.for_ssh(config.ssh.control_persist)) == seconds and "." not in persist


def test_a_flag_that_pi_would_take_for_a_prompt_is_refused():
    with pytest.raises(BadInput, match="send --model to the model"):
        everyday.parse("pi", ["-p", "hi", "--", "--model", "x"])
    for words in (["-p", "--", "- a list"], ["-p", "--", "--model is unclear"], ["--continue"]):
        assert everyday.parse("pi", words).rest == words
    assert everyday.parse("pi", ["--", "-p", "--", "--model"]).rest == ["-p", "--", "--model"]
