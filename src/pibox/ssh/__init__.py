"""The host's side of SSH: what a box is given, and the files in the user's own ~/.ssh."""
