"""The volumes of a box on an engine."""
