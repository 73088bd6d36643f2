"""The classifier for photos that each belong to one of several classes."""
