"""An A2A server as the agent."""
