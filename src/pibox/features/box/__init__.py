"""Starting, entering, inspecting and removing a box."""
