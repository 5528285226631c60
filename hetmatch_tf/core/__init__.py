"""Errors, settings, schemas, storage and array types. Every other package may import these."""
