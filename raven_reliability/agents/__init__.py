"""The kinds of agent."""
