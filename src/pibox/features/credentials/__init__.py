"""Keys, logins, and the hosts that a sealed box may reach."""
