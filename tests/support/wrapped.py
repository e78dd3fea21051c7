"""A script in front of the real `docker`, which makes the tests' engine pass for another."""

import shutil

from tests.support.project import write_files


def wrap_docker(project, script, folder="bin"):
    """The script has the real CLI in $docker, and runs it unless it exits first."""
    name = f"{folder}/docker"
    write_files(project.home, {name: f'#!/bin/bash\ndocker={shutil.which("docker")}\n{script}\nexec $docker "$@"\n'})
    (project.home / name).chmod(0o755)
    project.env["PATH"] = f"{project.home / folder}:{project.env['PATH']}"
    return project
