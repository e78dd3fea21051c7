"""What `pibox login` has stored for all of the user's boxes on one machine.

An API key is in this file, which no box can see. A subscription's tokens are on a volume, and the file only lists it.
"""

import json
from pathlib import Path
from typing import NamedTuple

from pibox.core import inputs
from pibox.core.errors import BadInput
from pibox.core.files import write_atomically
from pibox.core.mutex import flock
from pibox.core.paths import state_folder
from pibox.project.workspace import Workspace

FORMAT = 1
KEY, SUBSCRIPTION = "key", "oauth"


class Login(NamedTuple):
    kind: str
    key: str = ""
    url: str = ""  # of the API, unless it is the provider's usual one

    def __repr__(self) -> str:
        return f"Login({self.kind})"


def folder() -> Path:
    return state_folder() / "credentials"


def file_of(workspace: Workspace) -> Path:
    return folder() / (f"on-{workspace.remote.host}.json" if workspace.remote else "here.json")


def read(file: Path) -> dict[str, Login]:
    try:
        stored = json.loads(inputs.watch(file).read_bytes())
        if stored["format"] > FORMAT:
            raise BadInput("newer-format", f"{file} is from a newer pibox.", "Upgrade pibox.")
        return {provider: Login(**each) for provider, each in stored["logins"].items()}
    except FileNotFoundError:
        return {}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise BadInput("config", f"{file} is damaged.", "Delete it, and run `pibox login` again.") from None


def store(file: Path, provider: str, login: Login | None) -> Login | None:
    """None forgets the provider's login. Returns the one that it had."""
    with flock(folder() / ".turn"):
        folder().chmod(0o700)
        logins = read(file)
        old = logins.pop(provider, None)
        listed = {name: each._asdict() for name, each in (logins | ({provider: login} if login else {})).items()}
        if listed:
            write_atomically(file, json.dumps({"format": FORMAT, "logins": listed}, indent=2).encode())
        else:
            file.unlink(missing_ok=True)
    return old
