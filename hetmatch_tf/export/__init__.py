"""Exports the towers and their index as a SavedModel that takes raw text and returns keywords."""
