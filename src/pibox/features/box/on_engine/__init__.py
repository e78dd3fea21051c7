"""The commands that exist only on an engine."""
