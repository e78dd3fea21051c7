"""Setting a project up: init, setup, moving in, and approving the config."""
