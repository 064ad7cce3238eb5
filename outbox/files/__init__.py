"""Stored files: their bytes, what uses them, and their end."""
