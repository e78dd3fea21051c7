"""Showing what an agent has changed, and taking it back."""
