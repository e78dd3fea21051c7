"""SSH that works in a box: the sidecar config and what it needs. Python 3.9 and its standard library only."""
