"""Copies pi's files between homes: for `pibox import`, and for the rehearsal of an upgrade."""
