"""Runs on an engine, here or on a host."""
