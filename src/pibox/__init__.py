"""Builds a devbox for the pi coding agent, and proves that its tools load."""
