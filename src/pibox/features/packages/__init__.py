"""Adding, removing, pinning and upgrading packages."""
