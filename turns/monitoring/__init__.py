"""How the service is doing, and what needs a person."""
