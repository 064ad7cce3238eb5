"""A user's own proof: a scratch service under faults, judged from outside. It needs no Django settings."""
