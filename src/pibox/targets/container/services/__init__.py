"""[services]: containers that share the box's network, and start and stop with it."""
