"""pibox.lock: the exact pi, packages and dependency trees that a config stands for."""
