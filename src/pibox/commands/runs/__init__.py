"""`run` and `runs`: unattended tasks, each in a box of its own on a private clone."""
