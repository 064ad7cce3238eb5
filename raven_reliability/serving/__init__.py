"""What `serve` does: check, start and watch the other processes."""
