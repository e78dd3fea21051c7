"""pibox's commands. `namespace` is the Invoke collection that another project's tasks.py can mount."""

from invoke.collection import Collection

from pibox.tasks import box, config, engine, proof, ready, ssh, volume, work
from pibox.tasks.running import own_arguments

namespace = Collection(
    *(ready.trust, ready.setup, ready.lock, ready.upgrade, ready.uninstall),
    *(volume.backup, volume.restore, volume.import_, volume.settings),
    *(box.build, box.up, box.recreate, box.down, box.status, box.logs),
    *(work.pi, work.shell, work.exec_, work.forward),
    *(engine.list_, engine.prune, engine.export),
    *(ssh.ssh_config, ssh.ssh_authorize, ssh.ssh_mux),
    *(config.init, config.add, config.remove, config.config, config.catalog),
    *(proof.verify, proof.usage, proof.doctor),
)

__all__ = ["namespace", "own_arguments"]
