"""A run as its holder sees it: the claim, what it says meanwhile, and its result."""
