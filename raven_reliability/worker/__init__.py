"""The process that runs turns and sends messages."""
