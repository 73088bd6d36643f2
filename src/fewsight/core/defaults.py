"""Defaults that both the command's help and the library need, the former without importing torch."""

DEFAULT_BACKBONE = "hf:facebook/dinov2-small"
MAX_LOSS = 2.0  # points of accuracy that an export in 8 bits may be expected to cost
