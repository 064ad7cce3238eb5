"""Stand-ins for platforms and agents. They listen on loopback only."""
