import functools
import unicodedata

import numpy as np
import polars as pl
import pytest
import scipy.special
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.encoder.conversion import MAX_TOKENS, convert_checkpoint
from hetmatch_tf.encoder.selection import ENGLISH_ENCODER, MULTILINGUAL_ENCODER, download_checkpoint
from hetmatch_tf.encoder.text_encoder import TextEncoder
from hetmatch_tf.text.tokenizer import to_string_tensor
from tests.encoder.checkpoints import HEAD_COUNT, LAYER_COUNT, write_checkpoint
from tests.support import hypothesis_settings

pytestmark = pytest.mark.slow

WORDS = [
    *("Glass", "KETTLES", "1.7l", "(BC-8889)", "don't", "naïve", "Größe", "Wasserkocher", "éclair", "x"),
    *("手機殼", "【現貨】", "ｆｕｌｌ", "чайник", "ケトル", "🫖", "tea🫖🫖pot", "$5", "a+b", "unbelievably"),
]
texts_strategy = st.lists(st.lists(st.sampled_from(WORDS), max_size=5).map(" ".join), min_size=1, max_size=4)


def compute_reference_vector(weights, token_ids, pooling):
    """BERT for one text, from the equations of its paper, in float64."""

    def apply_dense(states, name):
        return states @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def normalize_layer(states, name):
        standardized = (states - states.mean(1, keepdims=True)) / states.std(1, keepdims=True)
        return standardized * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    states = weights["embeddings.word_embeddings.weight"][token_ids].astype(np.float64)
    states += weights["embeddings.position_embeddings.weight"][: len(token_ids)]
    states += weights["embeddings.token_type_embeddings.weight"][0]
    states = normalize_layer(states, "embeddings.LayerNorm")
    for index in range(LAYER_COUNT):
        prefix = f"encoder.layer.{index}"
        projections = [
            apply_dense(states, f"{prefix}.attention.self.{name}") for name in ("query", "key", "value")
        ]
        heads = []
        for queries, keys, values in zip(*(np.hsplit(part, HEAD_COUNT) for part in projections), strict=True):
            heads.append(scipy.special.softmax(queries @ keys.T / np.sqrt(keys.shape[1]), axis=1) @ values)
        states = states + apply_dense(np.hstack(heads), f"{prefix}.attention.output.dense")
        states = normalize_layer(states, f"{prefix}.attention.output.LayerNorm")
        hidden = apply_dense(states, f"{prefix}.intermediate.dense")
        states = states + apply_dense(hidden * scipy.special.ndtr(hidden), f"{prefix}.output.dense")
        states = normalize_layer(states, f"{prefix}.output.LayerNorm")
    vector = states[0] if pooling == "first" else states.mean(0)
    return vector / np.linalg.norm(vector)


@pytest.fixture(scope="module")
def load_pretrained(tmp_path_factory):
    @functools.cache
    def load_encoder(name):
        checkpoint_directory = download_checkpoint(name)
        directory = str(tmp_path_factory.mktemp("encoder"))
        convert_checkpoint(checkpoint_directory, name, "revision", directory)
        reference = tokenizers.Tokenizer.from_file(f"{checkpoint_directory}/tokenizer.json")
        reference.padding = None
        return TextEncoder(directory), reference.compile()

    return load_encoder


@pytest.mark.parametrize("pooling", ["mean", "first"])
def test_vectors_match_reference_network_with_and_without_padding(tmp_path, pooling):
    weights = write_checkpoint(tmp_path / "checkpoint", pooling=pooling)
    convert_checkpoint(str(tmp_path / "checkpoint"), "tiny", "revision", str(tmp_path / "encoder"))
    encoder = TextEncoder(str(tmp_path / "encoder"))
    texts = pl.Series(["Glass kettles", "lamp", "a much longer text 12"])
    tokens = encoder.tokenize_texts(texts)
    expected = np.array(
        [compute_reference_vector(weights, tokens[row], pooling) for row in range(len(texts))]
    )

    np.testing.assert_allclose(encoder.encode_texts(texts), expected, atol=0.005)
    padded_batch = tf.function(encoder.encode_tensor, autograph=False)(to_string_tensor(texts.to_list()))
    np.testing.assert_allclose(padded_batch, expected, atol=0.005)


@pytest.mark.parametrize("name", [ENGLISH_ENCODER, MULTILINGUAL_ENCODER])
@hypothesis_settings
@given(texts=texts_strategy)
def test_tokens_match_hugging_face_tokenizer(load_pretrained, name, texts):
    encoder, reference = load_pretrained(name)
    tokens = encoder.tokenize_texts(pl.Series(texts))
    for row, text in enumerate(texts):
        assert tokens[row].tolist() == list(reference.encode(unicodedata.normalize("NFKC", text).lower()).ids)


def test_english_encoder_reproduces_published_similarities(load_pretrained):
    """The figures are from the quickstart of Sentence Transformers."""
    encoder, _ = load_pretrained(ENGLISH_ENCODER)
    texts = ["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."]
    weather, sunny, stadium = encoder.encode_texts(pl.Series(texts))
    cosines = [weather @ sunny, weather @ stadium, sunny @ stadium]
    assert cosines == pytest.approx([0.6660, 0.1046, 0.1411], abs=0.003)


def test_multilingual_encoder_pairs_translations(load_pretrained):
    encoder, _ = load_pretrained(MULTILINGUAL_ENCODER)
    english = encoder.encode_texts(pl.Series(["electric kettle", "dog leash", "running shoes"]))
    for texts in (["Wasserkocher", "Hundeleine", "Laufschuhe"], ["电热水壶", "狗绳", "跑步鞋"]):
        assert (encoder.encode_texts(pl.Series(texts)) @ english.T).argmax(1).tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", [ENGLISH_ENCODER, MULTILINGUAL_ENCODER])
def test_empty_and_huge_texts(load_pretrained, name):
    encoder, _ = load_pretrained(name)
    texts = pl.Series([None, "", " \u200b\t", "kettle " * 100_000, "x" * 100_000, "[SEP] </s>"])
    assert encoder.tokenize_texts(texts).lengths.max() == MAX_TOKENS
    lengths = np.linalg.norm(encoder.encode_texts(texts), axis=1)
    assert lengths == pytest.approx([0, 0, 0, 1, 1, 1], abs=1e-5)
    assert encoder.encode_texts(texts.clear()).shape == (0, encoder.dimension)
