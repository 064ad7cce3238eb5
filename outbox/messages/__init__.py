"""What is owed to whom: messages and their states, queueing them, and the state of their delivery."""
