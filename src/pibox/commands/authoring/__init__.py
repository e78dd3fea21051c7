"""The commands that write a config: init, add and remove."""
