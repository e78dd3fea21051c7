"""Snapshots of the workspace and of pi's folder. restic stores the content, and this code decides what it covers."""
