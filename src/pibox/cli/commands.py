"""pibox's commands as Invoke tasks, in the groups in which the help lists them."""

from invoke.collection import Collection

from pibox.features.box.tasks import (
    cp,
    down,
    exec_,
    forward,
    list_,
    logs,
    pi,
    prune,
    recreate,
    shell,
    status,
    uninstall,
    up,
)
from pibox.features.compare.tasks import compare
from pibox.features.credentials.tasks import allow, login
from pibox.features.data.tasks import backup, import_, restore, settings
from pibox.features.packages.tasks import add, catalog, lock, remove, upgrade
from pibox.features.projects.tasks import config, init, setup, trust
from pibox.features.runs.tasks import run, runs
from pibox.features.share.tasks import build, export
from pibox.features.ssh.tasks import ssh_authorize, ssh_config, ssh_mux
from pibox.features.undo.tasks import diff, undo
from pibox.features.verify.tasks import cost, doctor, usage, verify

GROUPS = {
    "Get started": [init, setup, trust],
    "Work": [pi, shell, exec_, cp, forward],
    "Undo, and unattended work": [diff, undo, run, runs],
    "Network and credentials": [allow, login],
    "Packages and config": [add, remove, catalog, upgrade, lock, config],
    "Check": [verify, doctor, status, logs, usage, cost, compare],
    "Start and stop": [up, recreate, down, list_, prune, uninstall],
    "Your data": [backup, restore, import_, settings],
    "Images and other tools": [build, export],
    "SSH": [ssh_config, ssh_authorize, ssh_mux],
}
EVERYDAY = [pi, shell, exec_, add, diff, undo, run, runs, status, verify, upgrade, down]
namespace = Collection(*(task for group in GROUPS.values() for task in group))
