"""The suite behind `pibox verify`. It takes what to expect from the config and the lock, and asks the target."""
