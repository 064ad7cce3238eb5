"""A durable inbox and outbox between chat channels and AI agents."""
