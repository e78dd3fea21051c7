"""Errors, files, processes and pibox's own data files. This layer knows nothing about pi or boxes."""
