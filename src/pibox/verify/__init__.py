"""Runs the suite in checks/ against a target, and returns a report."""
