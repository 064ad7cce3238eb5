"""What happens when a holder, the service or the clock fails."""
