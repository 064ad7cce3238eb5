"""Getting a message out: attempts, calls, outcomes, holds and resends."""
