"""The encoder's vectors by text. Each run stores those of its own texts for the next run."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from hetmatch_tf.core import progress, storage
from hetmatch_tf.core.indexing import SortedVocabulary
from hetmatch_tf.dataflow.runner import Shared, beam, run_pipeline
from hetmatch_tf.encoder.config import EncoderConfig
from hetmatch_tf.encoder.text_encoder import TextEncoder

# About half a minute of work on two cores, which is the most that an interruption loses.
TEXTS_PER_SHARD = 8192


def encode_with_cache(
    texts: pl.Series,
    encoder_directory: str,
    cache_directories: Sequence[str],
    checkpoint_directory: str,
    beam_options: Sequence[str],
) -> tuple[np.ndarray, int]:
    """Encodes the texts that no cache has, in a Beam job.

    Args:
        texts: Distinct strings.
        encoder_directory: A stored encoder that all Beam workers can reach.
        cache_directories: Directories that `write_cache_shard` wrote to. Other revisions are ignored.
        checkpoint_directory: Receives the new vectors, and is read as one more cache.
        beam_options: Beam's command-line options.

    Returns:
        The [texts, dimension] float16 vectors, and the number of texts that had to be encoded.
    """
    config = EncoderConfig.load(encoder_directory)
    vectors = storage.allocate_array((len(texts), config.dimension), np.float16)
    is_found = np.zeros(len(texts), bool)
    sorted_texts = SortedVocabulary(texts)

    def read_cache(directory: str) -> None:
        for shard in _read_cache_shards(f"{directory}/{config.revision}"):
            rows = sorted_texts.find_indices(shard["text"])
            is_used = rows >= 0
            vectors[rows[is_used]] = shard["vector"].filter(is_used).to_numpy().view(np.float16)
            is_found[rows[is_used]] = True

    for directory in (*cache_directories, checkpoint_directory):
        if not is_found.all():
            read_cache(directory)

    new_texts = texts.filter(~is_found)
    if len(new_texts):
        _run_encoding_job(new_texts, encoder_directory, checkpoint_directory, beam_options)
        read_cache(checkpoint_directory)
    return vectors, len(new_texts)


def write_cache_shard(directory: str, revision: str, texts: pl.Series, vectors: np.ndarray) -> None:
    """Adds vectors to a cache.

    Args:
        directory: The cache.
        revision: The revision of the encoder.
        texts: At least one string. No other shard of the cache may start with the same text.
        vectors: Their [texts, dimension] float16 vectors.
    """
    # As integers, because not every Parquet reader has float16.
    table = pl.DataFrame({"text": texts, "vector": vectors.view(np.uint16)})
    storage.write_table(f"{directory}/{revision}/{texts.head(1).hash()[0]:016x}.parquet", table)


class ShardEncodingFn(beam.DoFn):
    """Encodes each shard of texts, and adds it to a cache."""

    def __init__(self, encoder_directory: str, cache_directory: str, shard_count: int) -> None:
        """Stores what a worker needs.

        Args:
            encoder_directory: A stored encoder.
            cache_directory: The cache to write to.
            shard_count: The number of shards in the job, for progress messages.
        """
        self._encoder_directory = encoder_directory
        self._cache_directory = cache_directory
        self._shard_count = shard_count
        self._shared_handle = Shared()

    def setup(self) -> None:
        """Loads the encoder once for all threads and bundles of a worker process."""
        directory = storage.get_local_copy(self._encoder_directory)
        self._revision = EncoderConfig.load(directory).revision
        self._encoder = self._shared_handle.acquire(lambda: TextEncoder(directory))

    def process(self, task: tuple[int, str]) -> None:
        """Encodes and writes one shard.

        Args:
            task: The shard's index, and the path of the table with its texts.
        """
        shard_index, texts_path = task
        texts = storage.read_table(texts_path).to_series()
        vectors = self._encoder.encode_texts(texts).astype(np.float16)
        write_cache_shard(self._cache_directory, self._revision, texts, vectors)
        if self._shard_count > 1:
            progress.log_message(f"  encoded shard {shard_index + 1} of {self._shard_count}")


def _run_encoding_job(
    texts: pl.Series, encoder_directory: str, cache_directory: str, beam_options: Sequence[str]
) -> None:
    # The texts go in files, because a runner limits the size of a pipeline's definition.
    shards = []
    for shard_index, shard_texts in enumerate(texts.to_frame("text").iter_slices(TEXTS_PER_SHARD)):
        texts_path = f"{cache_directory}/texts/{shard_index}.parquet"
        storage.write_table(texts_path, shard_texts)
        shards.append((shard_index, texts_path))
    encode_shard = ShardEncodingFn(encoder_directory, cache_directory, len(shards))
    with run_pipeline(beam_options) as pipeline:
        _ = pipeline | beam.Create(shards) | "Encode" >> beam.ParDo(encode_shard)
    # Beam keeps the last shared object alive. Sharing an empty set instead releases the encoder.
    Shared().acquire(set)


def _read_cache_shards(directory: str) -> Iterator[pl.DataFrame]:
    for name in storage.list_names(directory):
        if name.endswith(".parquet") and not name.startswith("."):
            yield storage.read_table(f"{directory}/{name}")
