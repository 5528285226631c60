"""The files of a checkpoint, and of the stored encoder that `conversion.py` makes from it."""

from dataclasses import asdict, dataclass
from typing import Self

from hetmatch_tf.core import storage

# A checkpoint, as Hugging Face has it.
REQUIRED_FILES = ("config.json", "tokenizer.json", "model.safetensors")
POOLING_FILE = "1_Pooling/config.json"

# A stored encoder.
CONFIG_FILE = "encoder.json"
PIECES_FILE = "pieces.parquet"
REPLACEMENTS_FILE = "replacements.parquet"
WEIGHTS_FILE = "weights.safetensors"
# The prefix of a piece that starts a word.
WORD_START = "\u2581"


@dataclass(frozen=True)
class EncoderConfig:
    """Describes a stored encoder. The field names are stored in `CONFIG_FILE`.

    Attributes:
        name: The model's name on Hugging Face, or the name of its directory.
        revision: A digest of the original files.
        dimension: The length of a vector.
        layer_count: The number of transformer layers.
        head_count: The number of attention heads.
        norm_epsilon: The epsilon of layer normalization.
        pooling: "first" takes the state of the start token, and "mean" averages all tokens.
        algorithm: The tokenizer's algorithm: "WordPiece" or "Unigram".
        start_id: The token that starts a text.
        end_id: The token that ends a text.
        unknown_id: The token of characters that no piece covers.
        max_tokens: The maximum number of tokens that are read from a text.
        unrelated_cosine: The typical cosine of two texts on different subjects. It differs between models.
    """

    name: str
    revision: str
    dimension: int
    layer_count: int
    head_count: int
    norm_epsilon: float
    pooling: str
    algorithm: str
    start_id: int
    end_id: int
    unknown_id: int
    max_tokens: int
    unrelated_cosine: float = 0.0

    @classmethod
    def load(cls, directory: str) -> Self:
        """Reads the description of a stored encoder.

        Args:
            directory: The stored encoder.

        Returns:
            The description.
        """
        return cls(**storage.read_json(f"{directory}/{CONFIG_FILE}"))

    def save(self, directory: str) -> None:
        """Writes the description.

        Args:
            directory: The stored encoder.
        """
        storage.write_json(f"{directory}/{CONFIG_FILE}", asdict(self))
