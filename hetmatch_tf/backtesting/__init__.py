"""Measures a stored version, and other systems' keyword lists, on logs from after its training period."""
