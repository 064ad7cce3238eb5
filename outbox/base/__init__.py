"""What everything shares and that needs no database: limits on content, settings, secrets, HTTP and errors."""
