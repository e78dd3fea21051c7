"""Checkpoints of a workspace and of pi's folder, and the undo that uses them.

A checkpoint compares the files with the last listing, and adds each difference to a log, with whose it was.
"""
