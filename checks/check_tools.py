"""Checks the programs in [tools]."""
