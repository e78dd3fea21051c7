"""A box's ports, and the seal with its gateway."""
