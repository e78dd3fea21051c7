"""Draws the README's picture: what `pibox verify` really prints, before and after a package goes missing."""

import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.text import Text

STARTER = Path(__file__).resolve().parents[1] / "examples/starter"
UNREGISTER = """cd ~/.pi/agent; jq '.packages -= ["/opt/pi-processes"]' settings.json >new; mv new settings.json"""


def draw() -> str:
    """Returns the picture as SVG."""
    screen = Console(record=True, width=104, file=io.StringIO())
    with tempfile.TemporaryDirectory(prefix="pibox-picture-") as folder:
        workspace = shutil.copytree(STARTER, f"{folder}/project")
        variables = {"PIBOX_CONFIG": f"{workspace}/pibox.toml", "FORCE_COLOR": "1", "TERM": "xterm-256color"}
        variables |= dict.fromkeys(("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_DATA_HOME"), f"{folder}/own")

        def pibox(*words: str, status: int = 0) -> Text:
            command = [str(Path(sys.executable).with_name("pibox")), *words]
            done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
            assert done.returncode == status, done.stderr
            return Text.from_ansi((done.stdout + done.stderr).rstrip())

        pibox("up")
        try:
            screen.print(Text("$ pibox verify", "bold cyan"), pibox("verify"), "", sep="\n")
            pibox("exec", "--", "sh", "-ec", UNREGISTER)
            screen.print(Text("# Later, something drops a package from pi's settings.json.", "dim"))
            screen.print(Text("$ pibox verify", "bold cyan"), pibox("verify", status=1), sep="\n")
        finally:
            pibox("down", "--volume")
    # Without the web fonts, the picture loads nothing from the network.
    return re.sub(r"(?s)@font-face \{.*?\}", "", screen.export_svg(title="pibox", unique_id="pibox"))
