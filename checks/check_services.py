"""Checks the containers in [services]."""
