"""The API of the outbox, and what all routes share."""
