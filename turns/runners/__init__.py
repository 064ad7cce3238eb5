"""The code that drives each kind of agent."""
