"""Training: the loop, its losses, run folders, and experiments made of many runs."""
