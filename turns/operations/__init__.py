"""What an operator can do to turns, and what happens to old ones."""
