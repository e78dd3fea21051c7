"""The labels by which pibox knows its own objects on an engine."""

PREFIX = "dev.pibox"
WORKSPACE = f"{PREFIX}.workspace"  # on a box and on its home volume
PRIVATE = f"{PREFIX}.private"  # on a volume for box.private
WORKTREE = f"{PREFIX}.worktree"  # on such a volume too, if its box works in a git worktree
RELAY = f"{PREFIX}.relay"  # on a relay, on the seal's gateway, and on their volume and network
HELPER = f"{PREFIX}.helper"  # on a short-lived container
IMAGE = f"{PREFIX}.image"
UNPUBLISHED = f"{PREFIX}.unpublished"  # the ports that were in use when a relay started
ALLOW = f"{PREFIX}.allow"  # what a gateway lets through
NPM_DEFAULT = f"{PREFIX}.npm-default"  # the default registry, if a gateway had to ask npm for it
