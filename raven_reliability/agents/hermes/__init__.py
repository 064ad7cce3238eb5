"""hermes-agent as the agent, over its runs API."""
