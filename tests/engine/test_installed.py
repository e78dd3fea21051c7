"""pibox as a stranger installs it, outside the checkout."""

import json
import sys
from pathlib import Path

from devtools.programs import from_conda
from tests.support.packages import KIT
from tests.support.project import ROOT, package, run


def with_uv_from_a_wheel(folder, environment):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    places = {"UV_TOOL_DIR": f"{folder}/tools", "UV_TOOL_BIN_DIR": f"{folder}/bin"}
    run(
        from_conda("uv"),
        "tool",
        "install",
        "--python",
        sys._base_executable,
        *folder.glob("*.whl"),
        env=environment | places,
    )


def test_init_setup_and_verify(project, kit, tmp_path):
    """test_guides.py installs it with pipx."""

    def pibox(*words):
        done = run(tmp_path / "bin/pibox", *words, "--json", cwd=project.root, env=project.env)
        project.said += done.stderr
        return json.loads(done.stdout)

    with_uv_from_a_wheel(tmp_path, project.env)
    project.lock.unlink()
    pibox("init")
    assert "pi-fork" in {entry["name"] for entry in pibox("catalog")["entries"]}
    project.copy_of(kit).configure(KIT)
    assert pibox("setup")["image"]["tag"] == kit.image, "an installed pibox and a checkout make one image"
    assert package(pibox("verify"), "pi-fork")["tools"] == ["fork"]


def test_another_projects_tasks_mount_the_collection(idle):
    mounting = (
        "from invoke import Collection\nfrom pibox.tasks import namespace as box\nnamespace = Collection(box=box)\n"
    )
    (idle.root / "tasks.py").write_text(mounting)
    done = run(Path(sys.executable).with_name("invoke"), "box.up", "box.verify", "--json", cwd=idle.root, env=idle.env)
    assert package(json.loads(done.stdout), "pi-fork")["loaded"]
