"""The inputs and outputs of one training run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrainingJob:
    """The directories of one training run.

    Attributes:
        graph_directory: The output of the graph stage.
        sample_directory: The output of the sample stage.
        output_directory: Where to write the towers and `training.json`.
        checkpoint_directory: A directory that persists if the process is killed, and that every worker can
            read.
        warm_start_directories: The directories of the towers to start from and of their graph, or None.
        encode_directory: The output of the encode stage, or None for towers without a text encoder.
    """

    graph_directory: str
    sample_directory: str
    output_directory: str
    checkpoint_directory: str
    warm_start_directories: tuple[str, str] | None = None
    encode_directory: str | None = None
