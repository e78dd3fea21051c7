"""The container engine: whichever one the `docker` or `podman` command talks to."""
