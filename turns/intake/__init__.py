"""From a message to a turn: accepting it, or taking it as a command or an answer."""
