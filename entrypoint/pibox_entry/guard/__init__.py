"""The guard: a container beside the box that keeps the agent's git settings off the host, and hidden files hidden."""
