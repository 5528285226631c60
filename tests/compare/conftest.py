import pytest

from hetmatch_tf.graph.store import TRAIN, Graph


@pytest.fixture
def training_graph(model_directory):
    """The training variant of the generated logs' graph. Each test gets its own object and may patch it."""
    return Graph(str(model_directory / "graph"), TRAIN)
