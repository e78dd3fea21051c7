"""The [hosts] of a config: logging in to one, and seeing that it has what pibox needs."""
