"""Checks that git works in the box."""
