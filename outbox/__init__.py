"""What we owe to senders, and the sending of it."""
