"""Variables that a project's files set."""

from pibox.commands.authoring.detection.findings import Findings, Unusable
from pibox.project.config.secrets import looks_secret


def add_variable(found: Findings, file: str, name: str, value: object) -> None:
    if not isinstance(value, str | int):
        raise Unusable("Its value is not plain text.")
    if looks_secret(name, value):
        raise Unusable("It looks like a secret. Pass it with box.pass_env, or add it to box.env if it is not one.")
    found.set(file, ("box", "env", name), str(value).lower() if isinstance(value, bool) else str(value))
