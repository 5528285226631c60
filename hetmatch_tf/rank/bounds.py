"""A length check for the wrappers of kernels. A kernel does not check its array accesses."""


def validate_length(name: str, length: int, expected_length: int) -> None:
    """Checks the length of an argument that a kernel reads in step with another.

    Args:
        name: The parameter to name in the error.
        length: Its length.
        expected_length: The length that it must have.

    Raises:
        ValueError: The lengths differ.
    """
    if length != expected_length:
        raise ValueError(f"{name} must have length {expected_length}, not {length}.")
