"""Backbones, models made of a backbone and a head, and the files that hold them."""
