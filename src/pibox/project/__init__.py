"""What the user has asked for: the workspace, its config, its lock and its approvals."""
