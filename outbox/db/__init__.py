"""The database as the rest uses it: the unit of work, named SQL, the clock, wake-ups and waiting for locks."""
