"""Checking and measuring a set-up: verify, doctor, cost and usage."""
