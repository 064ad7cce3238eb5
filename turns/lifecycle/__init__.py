"""A turn's states, its place in the queue, and its endings."""
