"""Asks a program in an image. An image never changes, so each answer is kept."""

from contextlib import suppress

from pibox.core.files import write_atomically
from pibox.core.inputs import digest_of
from pibox.core.paths import cache_folder
from pibox.image import node
from pibox.system.engine import owned
from pibox.system.engine.docker_cli import Engine
from pibox.system.engine.spec import ContainerSpec

# Goes before a command, which then finds the Node that pi uses, and not one from [tools].
WITH_PIS_NODE = f'PATH="{node.FOLDER}/bin:$(echo "$PATH" | sed s,/opt/pibox/tools-bin:,,)"'


def ask(engine: Engine, image_id: str, script: str) -> str:
    """Returns what the shell script prints, in a container with no network. An empty answer is not kept."""
    file = cache_folder() / "answers" / digest_of(image_id, script)
    with suppress(FileNotFoundError):
        return file.read_text("utf-8")
    command = ["-c", f'export HOME="$(mktemp -d)" && cd || exit\n{script}']
    asking = ContainerSpec(image_id, command, entrypoint="/bin/sh", extra=["--no-healthcheck"])
    if answer := owned.one_off(engine, "question", asking).run().text:
        write_atomically(file, answer.encode())
    return answer
