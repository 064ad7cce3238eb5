"""How we connect: to SQLite in the data directory, or to PostgreSQL by DATABASE_URL."""
