"""The encode stage: stores the encoder, and a vector for the text of every node."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from hetmatch_tf.core import progress, storage
from hetmatch_tf.core.indexing import find_indices, sample_evenly
from hetmatch_tf.encoder.cache import encode_with_cache, write_cache_shard
from hetmatch_tf.encoder.config import EncoderConfig
from hetmatch_tf.encoder.selection import install_encoder
from hetmatch_tf.encoder.text_vectors import CACHE, ENCODER, WHITENING
from hetmatch_tf.encoder.whitening import Whitening, whiten_vectors

# The encoder reads fewer characters than this, so a longer text need not be stored whole in the cache.
_MAX_CHARACTERS = 512
_WHITENING_SAMPLE_SIZE = 20_000
_ROWS_PER_CHUNK = 25_000


@dataclass(frozen=True)
class EncodingJob:
    """Where the stage reads and writes.

    Attributes:
        output_directory: Receives what `TextVectors` reads.
        earlier_directories: Encode stages of earlier runs, latest first. Their vectors are reused.
        checkpoint_directory: Scratch space that persists if the stage is interrupted.
        beam_options: Beam's command-line options.
    """

    output_directory: str
    earlier_directories: Sequence[str]
    checkpoint_directory: str
    beam_options: Sequence[str] = ()


def encode_nodes(texts: Mapping[str, pl.Series], encoder: str, job: EncodingJob) -> None:
    """Runs the stage for a model that is yet to be trained.

    Args:
        texts: The text of each node, for "ad", "item" and "keyword". A null is an empty text.
        encoder: The value of `--encoder`.
        job: The directories.

    Raises:
        InputError: The encoder cannot be downloaded or read, or is not supported.
    """
    earlier_encoder = f"{job.earlier_directories[0]}/{ENCODER}" if job.earlier_directories else None
    install_encoder(encoder, pl.concat(texts.values()), earlier_encoder, f"{job.output_directory}/{ENCODER}")
    _write_text_vectors(texts, job)


def encode_nodes_like(texts: Mapping[str, pl.Series], trained_directory: str, job: EncodingJob) -> None:
    """Runs the stage with the encoder and the whitening that a trained model expects.

    Args:
        texts: See `encode_nodes`.
        trained_directory: The encode stage of that model.
        job: The directories.
    """
    for name in (ENCODER, WHITENING):
        storage.copy_directory(
            f"{trained_directory}/{name}", f"{job.output_directory}/{name}", use_hard_links=True
        )
    _write_text_vectors(texts, job)


def _write_text_vectors(texts: Mapping[str, pl.Series], job: EncodingJob) -> None:
    output_directory = job.output_directory
    cleaned_texts = {node_type: clean_texts(values) for node_type, values in texts.items()}
    distinct_texts = pl.concat(cleaned_texts.values()).unique(maintain_order=True)
    encoder_directory = f"{output_directory}/{ENCODER}"
    cache_directories = [f"{directory}/{CACHE}" for directory in job.earlier_directories]
    vectors, new_count = encode_with_cache(
        distinct_texts, encoder_directory, cache_directories, job.checkpoint_directory, job.beam_options
    )

    config = EncoderConfig.load(encoder_directory)
    progress.log_message(f"  {config.name} encoded {new_count:,} new texts of {len(distinct_texts):,}")
    for start in range(0, len(distinct_texts), _ROWS_PER_CHUNK):
        chunk = slice(start, start + _ROWS_PER_CHUNK)
        write_cache_shard(
            f"{output_directory}/{CACHE}", config.revision, distinct_texts[chunk], vectors[chunk]
        )

    rows = {node_type: find_indices(values, distinct_texts) for node_type, values in cleaned_texts.items()}
    whitening = _load_or_fit_whitening(f"{output_directory}/{WHITENING}", vectors, rows)
    for node_type, node_rows in rows.items():
        node_vectors = _whiten_in_chunks(whitening, node_type, vectors, node_rows)
        storage.write_array(f"{output_directory}/{node_type}s.npy", node_vectors)
    storage.remove_directory(job.checkpoint_directory)


def clean_texts(texts: pl.Series) -> pl.Series:
    """Reduces texts to what the encoder reads, so that equivalent ones are encoded once.

    Args:
        texts: Strings or nulls.

    Returns:
        Strings in lower case and in Unicode's composed form.
    """
    return texts.fill_null("").str.slice(0, _MAX_CHARACTERS).str.normalize("NFC").str.to_lowercase()


def _load_or_fit_whitening(directory: str, vectors: np.ndarray, rows: Mapping[str, np.ndarray]) -> Whitening:
    if storage.list_names(directory):
        return Whitening.load(storage.get_local_copy(directory))

    def sample_vectors(*node_types: str) -> np.ndarray:
        samples = [sample_evenly(rows[node_type], _WHITENING_SAMPLE_SIZE) for node_type in node_types]
        sample = vectors[np.concatenate(samples)].astype(np.float32)
        return sample[sample.any(axis=1)]

    whitening = Whitening.fit_vectors(sample_vectors("ad", "item"), sample_vectors("keyword"))
    whitening.save(directory)
    return whitening


def _whiten_in_chunks(
    whitening: Whitening, node_type: str, vectors: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    # Kernels read the keywords' vectors directly, and Numba has no float16.
    dtype = np.float32 if node_type == "keyword" else np.float16
    whitened = storage.allocate_array((len(rows), vectors.shape[1]), dtype)
    for start in range(0, len(rows), _ROWS_PER_CHUNK):
        chunk = slice(start, start + _ROWS_PER_CHUNK)
        chunk_vectors = vectors[rows[chunk]].astype(np.float32)
        whitened[chunk] = whiten_vectors(chunk_vectors, whitening.get_mean(node_type), whitening.matrix)
    return whitened
