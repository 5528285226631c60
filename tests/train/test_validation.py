import numpy as np
import pytest

from hetmatch_tf.encoder.text_vectors import TextVectors
from hetmatch_tf.model.saving import load_towers
from hetmatch_tf.model.towers import BlockReader
from hetmatch_tf.train.blocks import list_block_files, read_blocks
from hetmatch_tf.train.validation import RecallValidator


def get_edge_pairs(block, relation):
    adjacency = block.edge_sets[relation].adjacency
    return adjacency.source.numpy(), adjacency.target.numpy()


@pytest.mark.parametrize("within_category", [False, True])
def test_recall_matches_ranking_in_numpy(model_directory, within_category):
    towers = load_towers(f"{model_directory}/train/train")
    paths = list_block_files(f"{model_directory}/sample", "validation")[:1]
    text_vectors = TextVectors(f"{model_directory}/encode")
    (block,) = read_blocks(paths, text_vectors)
    keywords = block.node_sets["keyword"]
    states = towers.compute_states(BlockReader(towers, block))
    keys = towers.compute_keys(states["keyword"], keywords["id"]).numpy()
    scores = sum(
        weight * towers.compute_view_queries(view, states["ad"]).numpy() @ keys.T
        for view, weight in towers.get_view_weights().items()
    )
    scores[:, keywords["inclusion"].numpy() == 0] = -np.inf
    if within_category:
        scores[block.node_sets["ad"]["category"].numpy()[:, None] != keywords["category"].numpy()] = -np.inf
    scores[get_edge_pairs(block, "click_labels")] = -np.inf
    scores[get_edge_pairs(block, "bid_labels")] = -np.inf
    ads, held_out_keywords = get_edge_pairs(block, "held_out")
    ranks = (scores[ads] >= scores[ads, held_out_keywords][:, None]).sum(1)

    assert len(ranks) > 100
    assert RecallValidator(towers, paths, text_vectors, within_category).compute_recall() == pytest.approx(
        (ranks <= 20).mean()
    )
