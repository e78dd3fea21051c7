"""pi and its packages with no container, on this machine or a host. pibox_entry.native does the work there."""
