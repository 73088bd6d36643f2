"""Experiments and sweeps: tables of training runs, and the verdicts on the claims that they test."""
