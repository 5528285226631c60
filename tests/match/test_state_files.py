import numpy as np
import pytest

from hetmatch_tf.match.state_files import StateFiles


@pytest.mark.parametrize(("node_count", "max_chunk_size"), [(0, 4), (1, 4), (9, 4), (50, 7), (50, 50)])
def test_any_nodes_are_read_from_chunks_in_category_order(tmp_path, node_count, max_chunk_size):
    generator = np.random.default_rng(node_count)
    categories = generator.integers(3, size=node_count)
    states = generator.random((node_count, 2, 3)).astype(np.float16)
    files = StateFiles(str(tmp_path), categories, max_chunk_size)
    chunks = [files.get_chunk_nodes(index) for index in range(files.chunk_count)]
    for index, chunk_nodes in enumerate(chunks):
        files.write_chunk(5, index, states[chunk_nodes])

    assert max(map(len, chunks)) <= max_chunk_size
    assert categories[np.concatenate(chunks)].tolist() == sorted(categories)
    for count in (0, min(node_count, 1), 2 * node_count):
        nodes = generator.integers(max(node_count, 1), size=count)
        np.testing.assert_array_equal(files.read_states(5, nodes), states[nodes], strict=True)
