"""Scripts that only read. Each stands alone, since it is sent as text to whatever Python a target has."""
