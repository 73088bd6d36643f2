"""Converting a standard benchmark, from any of its usual distributions, to train, val and test folders."""
