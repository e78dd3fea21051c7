"""Another program's container, volume, network and image, which must outlive whatever pibox does."""

import os
from contextlib import contextmanager

EMPTY_TAR = "\0" * 1024


@contextmanager
def bystanders(cli, base):
    """`cli` runs the engine's CLI. They are unused, and named like pibox's own."""
    name = f"pibox-bystander-{os.urandom(4).hex()}"
    objects = {"container": name, "volume": f"{name}-private-0123abcd", "network": name}
    objects["image"] = f"pibox:{os.urandom(8).hex()}"
    cli("create", f"--name={name}", "--network=none", base, "true")
    cli("volume", "create", objects["volume"])
    cli("network", "create", name)
    cli("import", f"--change=LABEL owner={name}", "-", objects["image"], input=EMPTY_TAR)
    try:
        yield objects
        gone = [kind for kind, each in objects.items() if cli(kind, "inspect", each, status=None) in ("", "[]")]
        assert not gone, f"another program's {' and '.join(gone)} was deleted"
    finally:
        for kind, each in objects.items():
            cli(kind, "rm", each, status=None)
