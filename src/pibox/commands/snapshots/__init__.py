"""The snapshot before each pi, and `diff` and `undo`."""
