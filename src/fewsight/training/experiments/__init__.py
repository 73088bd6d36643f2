"""Tables of runs: the papers' experiments, a user's own, and sweeps, all on one engine."""
