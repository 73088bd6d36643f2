"""Testing a classifier on labelled photos."""
