"""What the tests are run with: a clock, real processes and a real PostgreSQL."""
