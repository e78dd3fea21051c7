"""The labels by which pibox knows its own objects on an engine."""

PREFIX = "dev.pibox"
WORKSPACE = f"{PREFIX}.workspace"  # on a box and on its home volume
PRIVATE = f"{PREFIX}.private"  # on a volume for box.private
WORKTREE = f"{PREFIX}.worktree"  # on such a volume too, if its box works in a git worktree
RELAY = f"{PREFIX}.relay"  # on a relay, on the seal's gateway, and on their volume and network
SERVICE = f"{PREFIX}.service"  # on a service, with the name of its box
SERVICE_OF = f"{PREFIX}.service-of"  # the id of the container whose network it shares
SERVICE_DATA = f"{PREFIX}.service-data"  # on the volume with a service's data, with the name of its box
GUARD = f"{PREFIX}.guard"  # on a guard and on a keeper, with the name of their box
SNAPSHOTS = f"{PREFIX}.snapshots"  # on the volume with a workspace's checkpoints, and on their keeper
RUN = f"{PREFIX}.run"  # on the volumes of a run, with the name of its box
PROTOCOL = f"{PREFIX}.protocol"  # on an image and its containers: see pibox_entry.protocol
DIGEST = f"{PREFIX}.digest"  # on a container beside a box: of all that it was made from
HELPER = f"{PREFIX}.helper"  # on a short-lived container
IMAGE = f"{PREFIX}.image"
PARENTS = f"{PREFIX}.parents"  # on the image of image.dockerfile: the ids of the images that it was built from
UNPUBLISHED = f"{PREFIX}.unpublished"  # the ports that were in use when a relay started
SPENDING = f"{PREFIX}.spending"  # on the volume with what a box has spent, with the name of that box
LOGINS = f"{PREFIX}.logins"  # on the volume with a user's logins
