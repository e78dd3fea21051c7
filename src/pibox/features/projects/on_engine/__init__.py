"""What getting started does on an engine."""
