"""What each command does. A command works on a `Target`, and never asks which kind it is."""
