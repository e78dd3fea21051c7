"""The home volume: backup, restore, import and settings."""
