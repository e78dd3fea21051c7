"""pibox's only public Python API: its commands as an Invoke collection, which another project can mount."""

from pibox.cli.commands import namespace

__all__ = ["namespace"]
