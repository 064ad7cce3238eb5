"""What an operator can do to deliveries and channels."""
