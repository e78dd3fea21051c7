"""The commands that read or change the user's own SSH files."""
