"""Accepted messages and the work on them."""
