"""OpenClaw as the agent, through its gateway."""
