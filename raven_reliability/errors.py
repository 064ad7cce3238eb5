class SetupError(Exception):
    """Something for the user to mend. The message says what and how, and quotes no secret."""
