"""Tensor operations that the methods share."""
