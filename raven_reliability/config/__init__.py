"""The data directory, and config.toml in it."""
