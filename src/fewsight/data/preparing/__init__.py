"""From a benchmark, in any of the forms that people have, to train, val and test folders."""
