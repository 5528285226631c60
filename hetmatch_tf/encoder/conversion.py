"""Converts a Hugging Face checkpoint to the files that `TextEncoder` reads."""

import dataclasses
import functools
import json
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import safetensors.numpy

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.encoder.config import (
    PIECES_FILE,
    POOLING_FILE,
    REPLACEMENTS_FILE,
    WEIGHTS_FILE,
    WORD_START,
    EncoderConfig,
)

# Titles and queries are nearly always shorter, and the cost of a text is proportional to its tokens.
MAX_TOKENS = 48

_MODEL_TYPES = ("bert", "xlm-roberta")
_ALGORITHMS = ("WordPiece", "Unigram")
_INT8_MAX = 127
_CODE_POINTS = (*range(0xD800), *range(0xE000, 0x30000))  # Without the surrogates.
_INVISIBLE_CATEGORIES = ("Cc", "Cf")
_UNRELATED_TEXTS = (
    *("stainless steel frying pan", "history of medieval europe", "wireless gaming headset"),
    *("car insurance quote", "organic dog food", "women's winter boots", "python programming course"),
    *("cheap flights to rome", "acoustic guitar strings", "baby stroller with rain cover"),
    *("garden hose reel", "vitamin d tablets"),
)
# Our name and the checkpoint's name of each part of a layer.
_LAYER_PARTS = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "attention": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "hidden": "intermediate.dense",
    "output": "output.dense",
    "output_norm": "output.LayerNorm",
}


def convert_checkpoint(checkpoint_directory: str, name: str, revision: str, output_directory: str) -> None:
    """Writes a stored encoder.

    Args:
        checkpoint_directory: A local directory with `REQUIRED_FILES`, and optionally `POOLING_FILE`.
        name: See `EncoderConfig`.
        revision: See `EncoderConfig`.
        output_directory: A local directory.

    Raises:
        InputError: The checkpoint is damaged, or its architecture or tokenizer is not supported.
    """
    directory = Path(checkpoint_directory)
    try:
        network = json.loads((directory / "config.json").read_bytes())
        tokenizer = json.loads((directory / "tokenizer.json").read_bytes())
        _validate_architecture(name, network, tokenizer)
        import ml_dtypes  # noqa: F401  Registers bfloat16 with NumPy. It takes most of a second.

        weights = convert_weights(safetensors.numpy.load_file(directory / "model.safetensors"), network)
        config = _build_config(name, revision, network, tokenizer, _read_pooling(directory))
    except InputError:
        raise
    except (KeyError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(f"The encoder {name} is damaged or incomplete: {error!r}.") from error

    storage.write_table(f"{output_directory}/{PIECES_FILE}", list_pieces(tokenizer))
    storage.write_table(f"{output_directory}/{REPLACEMENTS_FILE}", _list_replacements(tokenizer))
    with storage.create_file(f"{output_directory}/{WEIGHTS_FILE}") as file:
        file.write(safetensors.numpy.save(weights))
    config.save(output_directory)
    dataclasses.replace(config, unrelated_cosine=_measure_unrelated_cosine(output_directory)).save(
        output_directory
    )


def convert_weights(
    checkpoint: Mapping[str, np.ndarray], network: Mapping[str, Any]
) -> dict[str, np.ndarray]:
    """Renames the weights, and stores the token embeddings, which are most of the bytes, as 8-bit integers.

    Args:
        checkpoint: The content of `model.safetensors`.
        network: The content of `config.json`.

    Returns:
        The weights of a `Transformer`.
    """
    # A checkpoint with a task head has the network under a prefix.
    arrays = {
        name.removeprefix("bert.").removeprefix("roberta."): array for name, array in checkpoint.items()
    }

    def read_array(name: str) -> np.ndarray:
        return arrays[name].astype(np.float32)

    tokens = read_array("embeddings.word_embeddings.weight")
    scales = np.maximum(np.maximum(tokens.max(1), -tokens.min(1)), np.finfo(np.float32).eps) / _INT8_MAX
    tokens /= scales[:, np.newaxis]
    # XLM-RoBERTa numbers positions from after its padding id.
    first_position = network["pad_token_id"] + 1 if network["model_type"] == "xlm-roberta" else 0
    positions = read_array("embeddings.position_embeddings.weight")[first_position:][:MAX_TOKENS]
    weights = {
        "tokens": np.rint(tokens, out=tokens).astype(np.int8),
        "token_scales": scales,
        # Every token has type 0.
        "positions": positions + read_array("embeddings.token_type_embeddings.weight")[0],
    }

    parts = {"input_norm": "embeddings.LayerNorm"}
    for index in range(network["num_hidden_layers"]):
        parts |= {
            f"layer{index}_{part}": f"encoder.layer.{index}.{path}" for part, path in _LAYER_PARTS.items()
        }
    for part, path in parts.items():
        weights[f"{part}_weight"] = np.ascontiguousarray(read_array(f"{path}.weight").T, np.float16)
        weights[f"{part}_bias"] = read_array(f"{path}.bias")
    return weights


def _measure_unrelated_cosine(directory: str) -> float:
    from hetmatch_tf.encoder.text_encoder import TextEncoder

    vectors = TextEncoder(directory).encode_texts(pl.Series(_UNRELATED_TEXTS))
    return float((vectors @ vectors.T)[np.triu_indices(len(vectors), k=1)].mean())


def _validate_architecture(name: str, network: Mapping[str, Any], tokenizer: Mapping[str, Any]) -> None:
    properties = {
        "model_type": (network.get("model_type"), _MODEL_TYPES),
        "hidden_act": (network.get("hidden_act"), ("gelu",)),
        "position_embedding_type": (network.get("position_embedding_type", "absolute"), ("absolute",)),
        "tokenizer": (_get_algorithm(tokenizer), _ALGORITHMS),
    }
    for property_name, (value, supported_values) in properties.items():
        if value not in supported_values:
            raise InputError(
                f"The {property_name} of the encoder {name} must be {' or '.join(supported_values)}, "
                f"not {value}. Choose another --encoder."
            )


def _get_algorithm(tokenizer: Mapping[str, Any]) -> str:
    """Older files do not name the algorithm."""
    model = tokenizer["model"]
    if "type" in model:
        return model["type"]
    if "merges" in model:
        return "BPE"
    return "Unigram" if "unk_id" in model else "WordPiece"


def _read_pooling(directory: Path) -> str:
    path = directory / POOLING_FILE
    uses_first_token = path.exists() and json.loads(path.read_bytes()).get("pooling_mode_cls_token")
    return "first" if uses_first_token else "mean"


def _build_config(
    name: str, revision: str, network: Mapping[str, Any], tokenizer: Mapping[str, Any], pooling: str
) -> EncoderConfig:
    algorithm = _get_algorithm(tokenizer)
    special_ids = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    start, end, unknown = ("[CLS]", "[SEP]", "[UNK]") if "[CLS]" in special_ids else ("<s>", "</s>", "<unk>")
    return EncoderConfig(
        name=name,
        revision=revision,
        dimension=network["hidden_size"],
        layer_count=network["num_hidden_layers"],
        head_count=network["num_attention_heads"],
        norm_epsilon=network["layer_norm_eps"],
        pooling=pooling,
        algorithm=algorithm,
        start_id=special_ids[start],
        end_id=special_ids[end],
        unknown_id=special_ids[unknown],
        max_tokens=MAX_TOKENS,
    )


def list_pieces(tokenizer: Mapping[str, Any]) -> pl.DataFrame:
    """Converts a vocabulary.

    Args:
        tokenizer: The content of `tokenizer.json`.

    Returns:
        The `pieces` of a `SubwordTokenizer`.
    """
    model = tokenizer["model"]
    piece = pl.col("piece")
    if _get_algorithm(tokenizer) == "Unigram":
        pieces = pl.DataFrame(model["vocab"], {"piece": pl.String, "score": pl.Float32}, orient="row")
    else:
        # WordPiece marks the pieces that continue a word, and Unigram those that start one.
        prefix = model["continuing_subword_prefix"]
        pieces = pl.DataFrame({"piece": sorted(model["vocab"], key=model["vocab"].get)}).select(
            piece=pl.when(piece.str.starts_with(prefix))
            .then(piece.str.strip_prefix(prefix))
            .otherwise(WORD_START + piece),
            score=pl.lit(0, pl.Float32),
        )
    is_special = pl.int_range(pl.len()).is_in([token["id"] for token in tokenizer["added_tokens"]])
    return pieces.with_columns(piece=pl.when(~is_special & piece.is_first_distinct()).then(piece))


def _list_replacements(tokenizer: Mapping[str, Any]) -> pl.DataFrame:
    """Tabulates the tokenizer's normalization for single characters, with conversion to lower case."""
    normalizer = tokenizer["normalizer"] or {}
    if normalizer.get("type") == "BertNormalizer":
        strips_accents = normalizer["strip_accents"]
        normalize_character = functools.partial(
            _normalize_as_bert,
            strips_accents=normalizer["lowercase"] if strips_accents is None else strips_accents,
        )
    else:
        normalize_character = functools.partial(unicodedata.normalize, "NFKC")

    replacements = {}
    for character in map(chr, _CODE_POINTS):
        if character.isspace():
            replacement = " "
        elif unicodedata.category(character) in _INVISIBLE_CATEGORIES:
            replacement = ""
        else:
            replacement = normalize_character(character).lower()
        if replacement != character:
            replacements[character] = replacement
    return pl.DataFrame({"character": list(replacements), "replacement": list(replacements.values())})


def _normalize_as_bert(character: str, strips_accents: bool) -> str:
    # BERT itself does not do this, and has no tokens for full-width letters.
    text = unicodedata.normalize("NFKC", character)
    if unicodedata.name(character, "").startswith(("CJK UNIFIED IDEOGRAPH", "CJK COMPATIBILITY IDEOGRAPH")):
        text = f" {text} "
    if not strips_accents:
        return text
    parts = unicodedata.normalize("NFD", text)
    return "".join(part for part in parts if unicodedata.category(part) != "Mn")
