"""`usage`: counts how often each tool was offered, was called and failed."""
