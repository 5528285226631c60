"""The package version. It is part of every stage fingerprint."""

__version__ = "0.2.0.dev0"
