"""Turns the value of `--encoder` into a stored encoder, from Hugging Face, a directory or an earlier run."""

import hashlib
import os
import re
from pathlib import Path

import polars as pl

from hetmatch_tf.core import progress, storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.encoder.config import PIECES_FILE, POOLING_FILE, REQUIRED_FILES, WORD_START, EncoderConfig
from hetmatch_tf.encoder.conversion import convert_checkpoint, list_pieces
from hetmatch_tf.encoder.language import is_english

AUTOMATIC = "auto"
ENGLISH_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "ibm-granite/granite-embedding-107m-multilingual"

_HUB_NAME_PATTERN = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_REVISION_LENGTH = 20


def is_directory_name(encoder: str) -> bool:
    """Tells a directory from a name on Hugging Face.

    Args:
        encoder: The value of `--encoder`.

    Returns:
        True for an existing directory, and for anything that cannot be a name on the hub.
    """
    return encoder != AUTOMATIC and (os.path.isdir(encoder) or not _HUB_NAME_PATTERN.fullmatch(encoder))


def compute_revision(checkpoint_directory: str) -> str:
    """Identifies the content of a checkpoint.

    Args:
        checkpoint_directory: A local or remote directory.

    Returns:
        A digest of the files that determine the vectors.

    Raises:
        InputError: The directory lacks one of `REQUIRED_FILES`.
    """
    directory = Path(storage.get_local_copy(storage.resolve_path(checkpoint_directory)))
    digest = hashlib.sha256()
    for name in (*REQUIRED_FILES, POOLING_FILE):
        if (directory / name).is_file():
            with open(directory / name, "rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        elif name in REQUIRED_FILES:
            raise InputError(
                f"--encoder={checkpoint_directory} has no {name}. "
                f"Give a directory with {', '.join(REQUIRED_FILES)}, or --encoder=none."
            )
    return digest.hexdigest()[:_REVISION_LENGTH]


def install_encoder(
    encoder: str, texts: pl.Series, earlier_directory: str | None, output_directory: str
) -> None:
    """Stores the requested encoder.

    Args:
        encoder: "auto", a name on Hugging Face, or a directory.
        texts: The titles and keywords of the logs. Their language decides "auto".
        earlier_directory: The stored encoder of an earlier run, or None. If it is the requested one, it is
            copied. A nightly run therefore needs no network, and does not follow changes on the hub.
        output_directory: A local or remote directory.

    Raises:
        InputError: The encoder cannot be downloaded or read, or is not supported.
    """
    earlier = EncoderConfig.load(earlier_directory) if earlier_directory else None
    if encoder == AUTOMATIC:
        encoder = _choose_encoder(texts, earlier_directory)

    is_directory = is_directory_name(encoder)
    if earlier and earlier_directory:
        is_same = earlier.revision == compute_revision(encoder) if is_directory else earlier.name == encoder
        if is_same:
            storage.copy_directory(earlier_directory, output_directory, use_hard_links=True)
            return

    if is_directory:
        checkpoint_directory = storage.get_local_copy(storage.resolve_path(encoder))
    else:
        checkpoint_directory = download_checkpoint(encoder)
    with storage.create_local_output(output_directory) as local_directory:
        convert_checkpoint(
            checkpoint_directory, encoder, compute_revision(checkpoint_directory), local_directory
        )


def download_checkpoint(name: str) -> str:
    """Fetches a model into Hugging Face's cache, unless it is there.

    Args:
        name: The model's name, such as "sentence-transformers/all-MiniLM-L6-v2".

    Returns:
        The local directory of its files.

    Raises:
        InputError: A file cannot be downloaded.
    """
    paths = [_download_file(name, file_name) for file_name in (*REQUIRED_FILES, POOLING_FILE)]
    return os.path.dirname(paths[0])


def _download_file(name: str, file_name: str) -> str:
    """Returns the local path; an empty one for a `POOLING_FILE` that the model does not have."""
    import huggingface_hub
    from huggingface_hub import errors

    # A cached answer needs no request, which would be slow to fail without a network.
    cached_path = huggingface_hub.try_to_load_from_cache(name, file_name)
    if isinstance(cached_path, str):
        return cached_path
    if cached_path is not None and file_name == POOLING_FILE:
        return ""

    progress.log_message(f"  downloading {file_name} of the text encoder {name}")
    try:
        return str(huggingface_hub.hf_hub_download(name, file_name))
    except Exception as error:  # The hub's errors and its HTTP client's have no common base class.
        if file_name == POOLING_FILE and isinstance(error, errors.RemoteEntryNotFoundError):
            return ""
        cause = next(iter(str(error).splitlines()), type(error).__name__)
        raise InputError(
            f"The text encoder {name} cannot be downloaded from Hugging Face ({cause}). Give a directory "
            "with its files as --encoder, or run without one with --encoder=none."
        ) from error


def _choose_encoder(texts: pl.Series, earlier_directory: str | None) -> str:
    earlier_name = EncoderConfig.load(earlier_directory).name if earlier_directory else None
    if earlier_name == MULTILINGUAL_ENCODER:
        # It reads English too. Keeping it stops logs of mixed languages from changing encoder every night.
        return MULTILINGUAL_ENCODER

    if earlier_name == ENGLISH_ENCODER:
        pieces = storage.read_table(f"{earlier_directory}/{PIECES_FILE}")
    else:
        pieces = list_pieces(storage.read_json(_download_file(ENGLISH_ENCODER, "tokenizer.json")))
    first_pieces = pieces["piece"].filter(pieces["piece"].str.starts_with(WORD_START))
    english_words = first_pieces.str.strip_prefix(WORD_START)
    return ENGLISH_ENCODER if is_english(texts, english_words) else MULTILINGUAL_ENCODER
