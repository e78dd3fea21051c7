"""Transport only: how a command reaches the place where pi runs."""
