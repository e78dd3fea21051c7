"""pibox.toml: read, validated and typed."""
