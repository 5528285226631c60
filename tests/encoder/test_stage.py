import shutil

import numpy as np
import polars as pl
import pytest

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.encoder import conversion, selection
from hetmatch_tf.encoder.config import EncoderConfig
from hetmatch_tf.encoder.language import is_english
from hetmatch_tf.encoder.stage import EncodingJob, encode_nodes, encode_nodes_like
from hetmatch_tf.encoder.text_encoder import TextEncoder
from hetmatch_tf.encoder.text_vectors import TextVectors
from hetmatch_tf.encoder.whitening import Whitening, whiten_vectors
from tests.encoder.checkpoints import write_checkpoint
from tests.support import run_in_subprocess

TITLES = ["Glass kettle", "Desk lamp", None, "GLASS KETTLE"]


def build_texts(titles):
    return {
        "ad": pl.Series(titles, dtype=pl.String),
        "item": pl.Series([], dtype=pl.String),
        "keyword": pl.Series(["kettle", "lamps"]),
    }


def create_job(directory, *earlier_directories):
    return EncodingJob(
        str(directory), [str(path) for path in earlier_directories], f"{directory}-checkpoints"
    )


@pytest.fixture
def encoded_texts(monkeypatch):
    """Records every text of the logs that reaches the network."""
    texts = []
    encode_texts = TextEncoder.encode_texts

    def record_texts(encoder, batch):
        texts.extend(batch)
        return encode_texts(encoder, batch)

    monkeypatch.setattr(TextEncoder, "encode_texts", record_texts)
    monkeypatch.setattr(conversion, "_measure_unrelated_cosine", lambda _: 0.0)
    return texts


@pytest.mark.slow
def test_later_run_encodes_only_new_texts_unless_revision_changes(tmp_path, encoded_texts):
    write_checkpoint(tmp_path / "model")
    encoder = str(tmp_path / "model")
    encode_nodes(build_texts(TITLES), encoder, create_job(tmp_path / "first"))
    assert sorted(encoded_texts) == ["", "desk lamp", "glass kettle", "kettle", "lamps"]

    encoded_texts.clear()
    later_texts = build_texts(["Floor lamp", "Glass kettle"])
    encode_nodes(later_texts, encoder, create_job(tmp_path / "second", tmp_path / "first"))
    assert encoded_texts == ["floor lamp"]

    encode_nodes(later_texts, encoder, create_job(tmp_path / "uncached"))
    cached, uncached = (np.load(tmp_path / name / "ads.npy") for name in ("second", "uncached"))
    np.testing.assert_allclose(cached, uncached, atol=0.002)

    encoded_texts.clear()
    write_checkpoint(tmp_path / "model", seed=1)
    encode_nodes(later_texts, encoder, create_job(tmp_path / "third", tmp_path / "second"))
    assert len(encoded_texts) == 4


@pytest.mark.slow
def test_stored_stage_encodes_new_text_like_its_nodes_without_checkpoint(tmp_path):
    write_checkpoint(tmp_path / "model")
    encode_nodes(build_texts(TITLES), str(tmp_path / "model"), create_job(tmp_path / "trained"))
    shutil.rmtree(tmp_path / "model")
    refreshed_texts = build_texts(["Something else", "Desk lamp"])
    encode_nodes_like(refreshed_texts, str(tmp_path / "trained"), create_job(tmp_path / "refreshed"))

    trained = TextVectors(str(tmp_path / "trained"))
    stored = trained.take_vectors("ad", np.arange(len(TITLES)))
    assert np.linalg.norm(stored, axis=1) == pytest.approx([1, 1, 0, 1], abs=0.002)
    encode_titles = tf.function(
        lambda titles: trained.get_encoder().encode_tensor(titles, "ad")[0], autograph=False
    )
    np.testing.assert_allclose(
        encode_titles(tf.constant([title or "" for title in TITLES])), stored, atol=0.005
    )
    refreshed = TextVectors(str(tmp_path / "refreshed")).take_vectors("ad", np.array([1]))
    np.testing.assert_allclose(refreshed[0], stored[1], atol=0.002)


@pytest.mark.slow
def test_automatic_choice_follows_language_and_then_needs_no_download(tmp_path, monkeypatch):
    english = pl.Series(["Glass kettle with a steel lid", "running shoes for women"])
    german = pl.Series(["Wasserkocher aus Glas mit Deckel", "laufschuhe für damen"])

    def install_encoder(texts, name, earlier_name=None):
        earlier_directory = str(tmp_path / earlier_name) if earlier_name else None
        selection.install_encoder("auto", texts, earlier_directory, str(tmp_path / name))
        return EncoderConfig.load(str(tmp_path / name)).name

    assert install_encoder(english, "english") == selection.ENGLISH_ENCODER
    assert install_encoder(german, "german", "english") == selection.MULTILINGUAL_ENCODER
    monkeypatch.setattr(selection, "_download_file", None)
    assert install_encoder(english, "english_again", "english") == selection.ENGLISH_ENCODER
    assert install_encoder(english, "after_german", "german") == selection.MULTILINGUAL_ENCODER


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["Vorx glass kettle 1.7 l", "glass kettle"], True),
        (["Wasserkocher aus Glas", "kettle"], False),
        (["glass kettle", "glass kettle", "热水壶"], False),
        (["12345", None], True),
    ],
)
def test_is_english(texts, expected):
    assert is_english(pl.Series(texts), pl.Series(["glass", "kettle"])) == expected


@pytest.mark.slow
def test_failed_download_names_encoder_none(tmp_path):
    code = """
        import os, sys
        os.environ.update(HF_HUB_OFFLINE="1", HF_HOME=sys.argv[1], HF_HUB_CACHE=sys.argv[1])
        from hetmatch_tf.core.errors import InputError
        from hetmatch_tf.encoder import selection
        try:
            selection.download_checkpoint(selection.ENGLISH_ENCODER)
        except InputError as error:
            print(error)
    """
    message = run_in_subprocess(code, tmp_path)
    assert "all-MiniLM-L6-v2 cannot be downloaded" in message
    assert "--encoder=none" in message


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda directory: shutil.rmtree(directory), "has no config.json"),
        (lambda directory: (directory / "model.safetensors").unlink(), "has no model.safetensors"),
        (lambda directory: (directory / "model.safetensors").write_bytes(b"version 1"), "damaged"),
        (lambda directory: (directory / "tokenizer.json").write_text("{"), "damaged"),
        (
            lambda directory: write_checkpoint(directory, model_type="t5"),
            "must be bert or xlm-roberta, not t5",
        ),
    ],
)
def test_unusable_directory_is_refused(tmp_path, damage, message):
    write_checkpoint(tmp_path / "model")
    damage(tmp_path / "model")
    with pytest.raises(InputError, match=message):
        selection.install_encoder(str(tmp_path / "model"), pl.Series(["a"]), None, str(tmp_path / "out"))


def test_whitening_removes_common_direction_and_keeps_groups_apart():
    random = np.random.default_rng(0)
    groups = np.arange(400) % 2
    vectors = 5 * np.eye(8)[0] + np.eye(8)[1 + groups] + random.normal(0, 0.1, (400, 8))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    assert vectors[0] @ vectors[1] > 0.9

    whitening = Whitening.fit_vectors(vectors, vectors)
    whitened = whiten_vectors(vectors, whitening.title_mean, whitening.matrix)
    cosines = whitened @ whitened[0]
    assert cosines[groups == 0].mean() > 0.5
    assert cosines[groups == 1].mean() < -0.3
    np.testing.assert_allclose(whitening.restore_vectors(whitened, "ad"), vectors, atol=1e-4)
