"""Backup, restore and import. Each works in a helper container that has only the volume."""
