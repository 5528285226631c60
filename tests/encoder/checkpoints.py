"""Tiny checkpoints with random weights, in Hugging Face's layout."""

import json
import string

import numpy as np
import safetensors.numpy

DIMENSION = 16
HEAD_COUNT = 2
LAYER_COUNT = 2
SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
CHARACTERS = [*string.ascii_lowercase, *string.digits]
VOCABULARY = [
    *SPECIAL_TOKENS,
    *CHARACTERS,
    *(f"##{character}" for character in CHARACTERS),
    *("glass", "kettle", "lamp", "##s"),
]


def write_checkpoint(directory, seed=0, pooling="mean", **network_overrides):
    """Writes a BERT checkpoint, and returns its weights."""
    vocabulary = list(dict.fromkeys(VOCABULARY))
    network = {
        "model_type": "bert",
        "hidden_act": "gelu",
        "hidden_size": DIMENSION,
        "num_attention_heads": HEAD_COUNT,
        "num_hidden_layers": LAYER_COUNT,
        "layer_norm_eps": 1e-12,
        "pad_token_id": 0,
    }
    tokenizer = {
        "added_tokens": [{"id": index, "content": token} for index, token in enumerate(SPECIAL_TOKENS)],
        "normalizer": {"type": "BertNormalizer", "strip_accents": None, "lowercase": True},
        "model": {
            "type": "WordPiece",
            "continuing_subword_prefix": "##",
            "vocab": {piece: index for index, piece in enumerate(vocabulary)},
        },
    }
    weights = create_weights(len(vocabulary), seed)
    (directory / "1_Pooling").mkdir(parents=True, exist_ok=True)
    (directory / "1_Pooling/config.json").write_text(
        json.dumps({"pooling_mode_cls_token": pooling == "first"})
    )
    (directory / "config.json").write_text(json.dumps(network | network_overrides))
    (directory / "tokenizer.json").write_text(json.dumps(tokenizer))
    safetensors.numpy.save_file(weights, directory / "model.safetensors")
    return weights


def create_weights(token_count, seed):
    shapes = {
        "embeddings.word_embeddings.weight": (token_count, DIMENSION),
        "embeddings.position_embeddings.weight": (64, DIMENSION),
        "embeddings.token_type_embeddings.weight": (2, DIMENSION),
    }
    parts = {"embeddings.LayerNorm": (DIMENSION,)}
    for index in range(LAYER_COUNT):
        prefix = f"encoder.layer.{index}"
        for name in ("self.query", "self.key", "self.value", "output.dense"):
            parts[f"{prefix}.attention.{name}"] = (DIMENSION, DIMENSION)
        parts[f"{prefix}.intermediate.dense"] = (2 * DIMENSION, DIMENSION)
        parts[f"{prefix}.output.dense"] = (DIMENSION, 2 * DIMENSION)
        parts[f"{prefix}.attention.output.LayerNorm"] = (DIMENSION,)
        parts[f"{prefix}.output.LayerNorm"] = (DIMENSION,)
    for name, shape in parts.items():
        shapes[f"{name}.weight"] = shape
        shapes[f"{name}.bias"] = shape[:1]

    random = np.random.default_rng(seed)
    return {
        name: (random.normal(0, 0.3, shape) + name.endswith("LayerNorm.weight")).astype(np.float32)
        for name, shape in shapes.items()
    }
