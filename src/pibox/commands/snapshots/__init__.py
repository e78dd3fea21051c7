"""`diff`, `undo`, and the summary of `pibox pi`."""
