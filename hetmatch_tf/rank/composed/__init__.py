"""Composes keywords that no log holds from one or two spans of an ad's title."""
