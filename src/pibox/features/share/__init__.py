"""A box for other people and other tools: pushed images, exports and the bill of materials."""
