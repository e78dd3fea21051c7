"""A workspace's container: its state, its life, and commands in it."""
