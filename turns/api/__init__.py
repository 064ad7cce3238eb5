"""The API of turns and leases."""
