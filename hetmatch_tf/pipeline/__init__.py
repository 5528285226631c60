"""Runs the stages, reuses those whose inputs are unchanged, and pushes the result as a model version."""
