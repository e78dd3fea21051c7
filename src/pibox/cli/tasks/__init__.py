"""pibox's commands as Invoke tasks, in the groups in which the help lists them."""

from invoke.collection import Collection

from pibox.cli.tasks import box, checks, config, runs, seal, share, ssh, start, undo, volume, work

GROUPS = {
    "Get started": [start.init, start.setup, start.trust],
    "Work": [work.pi, work.shell, work.exec_, work.forward],
    "Undo, and unattended work": [undo.diff, undo.undo, runs.run, runs.runs],
    "Network and credentials": [seal.allow, seal.login],
    "Packages and config": [config.add, config.remove, config.catalog, config.upgrade, config.lock, config.config],
    "Check": [checks.verify, checks.doctor, checks.status, checks.logs, checks.usage, checks.cost],
    "Start and stop": [box.up, box.recreate, box.down, box.list_, box.prune, box.uninstall],
    "Your data": [volume.backup, volume.restore, volume.import_, volume.settings],
    "Images and other tools": [share.build, share.export],
    "SSH": [ssh.ssh_config, ssh.ssh_authorize, ssh.ssh_mux],
}
namespace = Collection(*(task for group in GROUPS.values() for task in group))
