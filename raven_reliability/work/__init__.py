"""`raven-reliability work`: a command-line agent as a pull worker. It opens no database."""
