"""The `init` command. It knows no kind of agent or channel: each kind's fields say what to ask."""
