"""A container as a target, with its mounts, network, SSH and home volume."""
