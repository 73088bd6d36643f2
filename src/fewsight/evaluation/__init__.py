"""Evaluation and comparison of models on episodes, with their tables, plots and reports."""
