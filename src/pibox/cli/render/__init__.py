"""The only part that prints: results to stdout, progress and errors to stderr."""
