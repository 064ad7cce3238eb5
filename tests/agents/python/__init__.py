"""Python agents, in real processes."""
