"""The model versions in an output directory, and the lock that admits one writer."""
