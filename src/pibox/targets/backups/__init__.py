"""The backup file, which is the same for every kind of box."""
