"""The checkout's tasks: pibox's own, on examples/starter unless PIBOX_CONFIG names another box, and the developer's."""

import os
from pathlib import Path

from invoke.collection import Collection

from devtools.tasks import bench, cluster, demo, docs, engine, lint, test
from pibox.cli import commands
from pibox.cli.main import main

os.environ.setdefault("PIBOX_CONFIG", str(Path(__file__).resolve().parent / "examples/starter/pibox.toml"))

namespace = Collection(*commands.namespace.tasks.values(), demo, test, docs, engine, cluster, lint, bench)

if __name__ == "__main__":
    main(namespace)
