"""The command line: parsing, help and output."""
