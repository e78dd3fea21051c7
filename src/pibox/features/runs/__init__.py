"""Unattended tasks, on an engine or on a cluster."""
