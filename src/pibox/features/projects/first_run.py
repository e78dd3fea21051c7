"""A project's first start on this machine. Before pi, it offers what a new user would otherwise have to look up.

Every question comes before the build, and each answer is stored at once, so an interrupted start goes on from there.
"""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pibox.command.up import up
from pibox.core.advice import advise
from pibox.core.errors import BadInput, Interrupted, PiboxError, Unreachable
from pibox.core.files import write_atomically
from pibox.features.credentials import keys
from pibox.features.credentials.on_engine import login
from pibox.features.data.on_engine import moved
from pibox.features.data.on_engine.importing import Part, has_own_transcripts, import_from
from pibox.features.projects import answers, moving_in, old_keys
from pibox.features.projects.detection import detect
from pibox.features.projects.detection.findings import HIDE
from pibox.features.projects.init import commands_to_test, init, settings_by_file
from pibox.project import own_logins, trust
from pibox.project.approved import ApprovedProject
from pibox.project.config.providers import LOGINS
from pibox.project.workspace import CONFIG_NAME, LOCAL_NAME, Workspace, with_tilde
from pibox.system import console
from pibox.system.console import ask
from pibox.targets.box.seal import why_no_own_logins
from pibox.targets.protocol import Instance
from pibox_entry.protocol import EntryError
from pibox_entry.transfer.old_pi import OldPi

log = logging.getLogger(__name__)
MENU = [
    *(("key", name.lower(), f"An API key from {name}") for name in ("Anthropic", "OpenAI", "Google", "OpenRouter")),
    *(("subscription", provider, f"A subscription to {plan}") for provider, plan in LOGINS.items()),
]


def start(workspace: Workspace, *, locked: bool, for_pi: bool) -> tuple[Instance, bool]:
    """Does what `up` does. A project that has moved gets its data, and any other gets its earlier transcripts."""
    is_new = False
    with suppress(Unreachable):  # `up` says so, after what may be wrong with the config
        workspace = moved.followed(workspace, ask)
        is_new = moved.is_new(workspace)
    if is_new and for_pi and not (locked or workspace.config_is_lost):
        workspace = _make_offers(workspace) if console.can_ask() else _say_what_to_run(workspace)
    instance = up(workspace, ask, locked=locked)
    _bring_transcripts(workspace)
    write_atomically(workspace.folder_id_file, str(workspace.root.stat().st_ino).encode())
    return instance, is_new


def _make_offers(workspace: Workspace) -> Workspace:
    old = _old_pi(workspace)
    if old and answers.given(answers.MOVE_IN) is None:
        question = f"Copy the packages, settings, API keys and transcripts of {_name(old)} into your boxes?"
        answers.remember(answers.MOVE_IN, ask(question))
    is_moving = bool(old and answers.given(answers.MOVE_IN) and not answers.given(answers.SOURCE))
    workspace = _offer_init(workspace)
    subscription = _offer_credential(trust.approved_project(workspace, ask), old, is_moving=is_moving)
    if old and is_moving:
        _move_in(workspace, old)
    if subscription:
        _log_in(workspace, subscription)
    return workspace


def _say_what_to_run(workspace: Workspace) -> Workspace:
    if (old := _old_pi(workspace)) and answers.given(answers.MOVE_IN) is None:
        log.info("To bring along what you have in %s, run: %s", _name(old), advise("setup", "--from", _name(old)))
    if _to_init(workspace):
        log.info("This project's files call for tools or settings. To get those, run: pibox init")
    return workspace


def _old_pi(workspace: Workspace) -> OldPi | None:
    folder = os.path.expanduser(os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi")
    with suppress(EntryError):
        old = OldPi.at(folder, confined=False)
        is_used = any(os.path.exists(f"{old.agent}/{name}") for name in ("settings.json", "sessions", "auth.json"))
        return old if is_used and not workspace.agent_can_change(Path(folder)) else None
    return None


def _name(old: OldPi) -> str:
    return with_tilde(Path(old.agent.removesuffix("/agent") if old.agent.endswith("/.pi/agent") else old.agent))


def _to_init(workspace: Workspace) -> str:
    """Returns what `init` would write, if that is still to be offered."""
    if workspace.config_file or answers.given(answers.INIT, workspace) is not None:
        return ""
    detected = detect(trust.as_written(workspace))
    hides = any(each.path == HIDE for each in detected.settings)
    return settings_by_file(detected) + "\nbox.hide keeps the agent from reading a file that holds a key." * hides


def _offer_init(workspace: Workspace) -> Workspace:
    if not (settings := _to_init(workspace)):
        return workspace
    if not ask(f"This project's files call for these settings:\n{settings}\nWrite them to {CONFIG_NAME}?"):
        answers.remember(answers.INIT, False, workspace)
        return workspace
    done = init(workspace, "project", [], None)
    for note in done.notes:
        console.note(note)
    if any(file.name == ".gitignore" for file in done.files):
        console.note(f".gitignore now lists {LOCAL_NAME}, the file for settings that are only yours.")
    if done.detected.unused:
        console.note(f"The box lacks some things that the tests may need. The top of {CONFIG_NAME} lists them.")
    for command in commands_to_test(done.detected):
        console.note(f"To see that the project's tests run in the box, run: {command}")
    return workspace._replace(config_file=workspace.root / CONFIG_NAME)


def _offer_credential(project: ApprovedProject, old: OldPi | None, *, is_moving: bool) -> str:
    """Stores a key at once. Returns the provider of a subscription, whose login needs a pi."""
    workspace = project.workspace
    if answers.given(answers.CREDENTIAL) is False or why_no_own_logins(project) or keys.is_configured(project):
        return ""
    if own_logins.read(own_logins.file_of(workspace)) or moved.has_home(project):
        return ""
    if old and is_moving and old_keys.has_other_keys(old):
        return ""
    found = list({each.provider: each for each in (*old_keys.in_the_shell(old), *old_keys.in_auth_file(old))}.values())
    places = " and ".join(each.place for each in found)
    if found and ask(f"pi needs a key. Use {places} for all your boxes? They can use a key, but cannot read it."):
        for each in found:
            login.store_key(workspace, each.provider, each.key, each.url)
        return ""
    while True:
        try:
            return _choose_credential(workspace)
        except BadInput as error:
            console.tell(f"{error.message} {error.hint}")


def _choose_credential(workspace: Workspace) -> str:
    lines = [f"  {number}  {words}" for number, (_, _, words) in enumerate(MENU, 1)]
    ending = "Type a number or the name of another provider, or press Enter to decide later:"
    answer = console.answer_to("\n".join(["How should pi sign in? All your boxes will use it.", *lines, ending]))
    if not answer:
        answers.remember(answers.CREDENTIAL, False)
        return ""
    kind, provider = {str(number): each[:2] for number, each in enumerate(MENU, 1)}.get(answer, ("key", answer))
    if kind == "subscription":
        return provider
    login.require_keyed(provider, "")
    login.store_key(workspace, provider, console.read_secret(f"API key for {provider}"))
    return ""


def _move_in(workspace: Workspace, old: OldPi) -> None:
    request = moving_in.MoveRequest(_name(old), [], [], [], False, Part.WITH_OWN_TRANSCRIPTS, offers_key=False)
    again = f"To try again, run: {advise('setup', '--from', _name(old))}"
    with _going_on(f"pi starts without what you have in {_name(old)}.", again):
        done = moving_in.move_in(workspace, ask, request)
        console.note(f"Your set-up is now in {with_tilde(workspace.layer_files['personal'])}, for all your projects.")
        for note in (*done.config.notes, *done.warnings):
            console.note(note)
        # The start that follows names its own problems.
        if not done.status.report.problems and (error := moving_in.move_result(done).error):
            log.warning("%s To see more, run: %s", error.message, advise("setup", "--from", _name(old)))
    answers.remember(answers.MOVE_IN, False)


def _log_in(workspace: Workspace, provider: str) -> None:
    with _going_on("pi starts without a login.", f"To try again, run: {advise('login', provider)}"):
        login.log_in(workspace, ask, provider)


@contextmanager
def _going_on(outcome: str, remedy: str) -> Iterator[None]:
    """An offer that fails must not keep the user from pi. A fault of the machine's would stop the start too."""
    try:
        yield
    except PiboxError as error:
        if isinstance(error, Interrupted | Unreachable) or error.code.endswith("-unreachable"):
            raise
        log.warning("%s\n%s %s\n%s", outcome, error.message, error.hint, remedy)


def _bring_transcripts(workspace: Workspace) -> None:
    source, maps = answers.given(answers.SOURCE) or ("", [])
    if source and has_own_transcripts(workspace, source, maps):
        with _going_on("This project's earlier transcripts are not in its box.", f"Run: {advise('import', source)}"):
            done = import_from(workspace, ask, source, maps, dry_run=False, part=Part.ONLY_OWN_TRANSCRIPTS)
            if done["copied"]:
                console.note("This project's earlier transcripts are in its box. To open one, type /resume.")
