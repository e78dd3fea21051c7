"""Ways in, out and back for a home volume. Each works in a helper container that has the volume and nothing else."""
