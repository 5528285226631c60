import json

import numpy as np
import pytest

from hetmatch_tf import InputError
from hetmatch_tf.core import stored_settings
from hetmatch_tf.core.settings import TowerSettings
from hetmatch_tf.core.tower_config import read_config
from hetmatch_tf.model import saving
from hetmatch_tf.model.saving import (
    create_towers,
    get_named_weights,
    infer_tower_spec,
    load_towers,
    remap_towers,
    save_towers,
)
from tests.model.support import create_small_towers
from tests.support import build_rows, build_test_graph


@pytest.fixture(scope="module")
def towers():
    towers = create_small_towers(ad_ids=True)
    generator = np.random.default_rng(0)
    towers.set_weights([generator.normal(size=weight.shape) for weight in towers.weights])
    return towers


@pytest.fixture
def towers_directory(towers, tmp_path):
    save_towers(towers, str(tmp_path))
    return tmp_path


def test_stored_names_identify_each_variable_once(towers):
    weights = get_named_weights(towers)
    convolution = towers.convolutions["ad_click-keyword_click"]
    assert weights["text.0"] is towers.text.terms.table
    assert weights["text.1"] is towers.text.idf
    assert weights["ad_click-keyword_click.0"] is convolution.encoder
    assert weights["ad_click-keyword_click.2"] is convolution.gate
    assert sorted(map(id, weights.values())) == sorted(map(id, towers.weights))


def test_load_towers_restores_all_weights_and_ignores_hidden_files(towers, towers_directory):
    (towers_directory / "weights/._text.0.npy").touch()
    loaded = load_towers(str(towers_directory))
    assert (loaded.spec, loaded.settings) == (towers.spec, towers.settings)
    for actual, expected in zip(loaded.get_weights(), towers.get_weights(), strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_load_towers_for_new_ads_omits_only_node_tables(towers, towers_directory):
    loaded = get_named_weights(load_towers(str(towers_directory), for_new_ads=True))
    for name, weight in get_named_weights(towers).items():
        if name in ("ad_ids.0", "item_ids.0", "keyword_ids.0", "keyword_bias.0"):
            assert loaded[name].shape[0] == 1
        else:
            np.testing.assert_array_equal(loaded[name], weight)


def test_load_towers_rejects_missing_weight(towers_directory):
    (towers_directory / "weights/tags.0.npy").unlink()
    with pytest.raises(InputError, match=r"Missing: \['tags.0'\]\. Unexpected: \[\]"):
        load_towers(str(towers_directory))


def test_load_towers_rejects_unexpected_weight(towers_directory):
    np.save(towers_directory / "weights/tags.1.npy", np.zeros(1, np.float32))
    with pytest.raises(InputError, match=r"Missing: \[\]\. Unexpected: \['tags.1'\]"):
        load_towers(str(towers_directory))


def test_load_towers_rejects_weight_with_extra_rows(towers_directory):
    np.save(towers_directory / "weights/tags.0.npy", np.zeros((3, 4), np.float32))
    with pytest.raises(InputError, match=r"tags.0.npy has shape \(3, 4\), but the model expects \(2, 4\)"):
        load_towers(str(towers_directory))


def test_read_config_does_not_use_current_default_for_absent_setting(towers_directory, monkeypatch):
    config_path = towers_directory / "towers.json"
    config = json.loads(config_path.read_text())
    del config["settings"]["scale"]
    config_path.write_text(json.dumps(config))
    monkeypatch.setitem(stored_settings.VALUES_WHEN_ABSENT, "scale", 2.5)
    _, settings = read_config(str(towers_directory))
    assert (settings.scale, settings.width) == (2.5, 4)


def test_only_commonest_keywords_have_ids_and_keep_them_in_another_graph(tmp_path, monkeypatch):
    def build_graph(name, **ad_counts):
        pairs = [(f"ad{index}", keyword) for keyword, count in ad_counts.items() for index in range(count)]
        return build_test_graph(tmp_path / name, {"ad_clicks": build_rows("ad_id keyword", *pairs)})

    def read_id_values(towers, graph):
        embeddings = towers.id_tables["keyword"](np.arange(graph.counts["keyword"])).numpy()
        return dict(zip(graph.read_ids("keyword"), embeddings[:, 0].tolist(), strict=True))

    monkeypatch.setattr(saving, "MAX_KEYWORD_IDS", 2)
    graph = build_graph("old", tea=4, mug=1, pot=3, cup=2)
    towers = create_towers(graph, infer_tower_spec(graph, 2), TowerSettings(width=4, latent=2))
    towers.id_tables["keyword"].table.assign([[1.0] * 4, [2.0] * 4])
    save_towers(towers, f"{tmp_path}/towers")

    values = read_id_values(load_towers(f"{tmp_path}/towers"), graph)
    assert (values["mug"], values["cup"], {values["tea"], values["pot"]}) == (0, 0, {1, 2})

    new_graph = build_graph("new", tea=1, jar=5, pot=3)
    new_values = read_id_values(remap_towers(f"{tmp_path}/towers", graph, new_graph), new_graph)
    assert new_values == {"tea": 0, "jar": 0, "pot": values["pot"]}
