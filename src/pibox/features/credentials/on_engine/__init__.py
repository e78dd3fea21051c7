"""The commands of a container's gateway. A pod and a native install have none."""
