"""`upgrade`: moves the pins, and switches only after the new build has passed on a copy of the user's files."""
