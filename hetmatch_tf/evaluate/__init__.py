"""Measures recall on held-out pairs, and decides whether a new model may replace the serving version."""
