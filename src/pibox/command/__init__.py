"""What every command shares: choosing its target, taking its locks, and bringing that target up."""
