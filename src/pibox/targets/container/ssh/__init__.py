"""What a box gets of the user's SSH config, keys and agent."""
