"""The commands that are run all day. On a box that is up to date they import neither Invoke nor the validator."""
