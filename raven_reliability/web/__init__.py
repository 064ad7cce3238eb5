"""The web process: one event loop that holds every connection, and a few threads for the database."""
