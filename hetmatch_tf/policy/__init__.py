"""Decides which keywords an ad may be offered. It does not import TensorFlow."""
