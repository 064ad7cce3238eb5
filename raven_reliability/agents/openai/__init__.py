"""A chat-completions server as the agent."""
