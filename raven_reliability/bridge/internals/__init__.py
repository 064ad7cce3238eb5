"""All that we know of Raven's internals. Upstream moves them, so `hooks` lists each one and checks it at start."""
