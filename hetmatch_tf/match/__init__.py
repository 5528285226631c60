"""Matching: embeds every node with the trained towers, and searches each category's keywords."""
