"""What transcripts say of each tool: offered, called, failed."""
