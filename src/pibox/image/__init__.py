"""Builds an image from a config and its lock, and checks that pi's tools load in it."""
