from tests.pipeline.conftest import (
    first_logs_directory,
    first_run_directory,
    output_directory,
    second_logs_directory,
)

__all__ = ["first_logs_directory", "first_run_directory", "output_directory", "second_logs_directory"]
