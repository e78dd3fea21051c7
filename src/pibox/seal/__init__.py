"""A box with no network of its own, and the gateway through which it reaches what is allowed."""
