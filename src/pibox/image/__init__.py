"""From a config and its lock to a tagged image whose tools are proven to load."""
