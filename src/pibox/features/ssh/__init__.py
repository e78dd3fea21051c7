"""SSH into a box, out of it, and on this machine."""
