"""Errors, settings, files and devices, which every other package uses."""
