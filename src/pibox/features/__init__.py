"""One package for each thing that a user does, with its tasks, its logic and its output."""
