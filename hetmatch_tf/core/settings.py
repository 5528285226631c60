"""Every setting of a run. The command's flags and the stages' fingerprints both come from here.

Each group is a dataclass, and the help text of each field documents it. A new setting also needs an entry in
`stored_settings.VALUES_WHEN_ABSENT`.
"""

import difflib
import os
from dataclasses import Field, asdict, dataclass, field, fields
from typing import Any, Self

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.python_values import convert_value
from hetmatch_tf.core.read_options import ReadOptions
from hetmatch_tf.core.validation import define_setting, validate_setting

MAX_TOP_K = 1000
EXCLUDE_CHOICES = ("bid", "seen", "none")
NO_RULES = "none"


@dataclass(frozen=True)
class GraphSettings:
    """Which pairs the graph stage holds out for ranker training and evaluation."""

    warm_holdout: float = define_setting(
        0.15, "Fraction of pairs held out from ads that keep their other pairs.", maximum=0.5
    )
    cold_holdout: float = define_setting(0.08, "Fraction of ads held out with all their pairs.", maximum=0.5)
    holdout_ads: int = define_setting(
        30_000, "Approximate maximum number of ads that the held-out pairs come from.", minimum=1
    )


@dataclass(frozen=True)
class EncoderSettings:
    """Which pretrained model turns titles and keywords into vectors."""

    encoder: str = define_setting(
        "auto",
        "The text encoder: a name on Hugging Face, a directory, or none. auto chooses by the logs' language.",
    )


@dataclass(frozen=True)
class SampleSettings:
    """How the graph is sampled into training blocks."""

    seed: int = define_setting(0, "Random seed. The same seed gives the same result.", maximum=2**31 - 1)
    neighbours: int = define_setting(
        20, "Neighbours pooled at each hop (the paper's m).", minimum=1, maximum=1000
    )
    block_ads: int = define_setting(2000, "Seed ads per block, for a graph of several blocks.", minimum=1)
    block_nodes: int = define_setting(
        16_000, "Node budget of a block. A graph of up to twice this size is a single block.", minimum=16
    )
    max_blocks: int = define_setting(0, "Maximum number of training blocks. 0 covers all ads.")


@dataclass(frozen=True)
class TowerSettings:
    """The architecture of the two towers."""

    width: int = define_setting(128, "Dimension of a node's state (the paper's d).", minimum=2, maximum=1024)
    latent: int = define_setting(
        32, "Dimension of the autoencoder's bottleneck (the paper's l).", minimum=1, maximum=1024
    )
    siamese: int = define_setting(
        10, "Number of Siamese neighbours (the paper's kappa). 0 removes the layer.", maximum=1000
    )
    convolution: str = define_setting(
        "autoencoder", "The graph convolution.", choices=("autoencoder", "sage", "han", "intentgc", "none")
    )
    metapaths: str = define_setting("all", "The group of metapaths to use.", choices=("all", "bid", "item"))
    views: str = define_setting(
        "all", "Train every view, or only the first one that has data.", choices=("all", "click")
    )
    residual: bool = define_setting(True, "Add each layer's output to its input, starting near zero.")
    pooling: str = define_setting(
        "mean", "Pool neighbours by a weighted mean or by a sum.", choices=("mean", "sum")
    )
    similarity: str = define_setting(
        "cosine", "Score by cosine plus a keyword bias, or by dot product.", choices=("cosine", "dot")
    )
    scale: float = define_setting(
        13.0, "Factor on similarities in the softmax (the paper's gamma).", minimum=1e-3
    )
    ad_ids: bool = define_setting(False, "Give ads and items an id embedding, as keywords have.")
    term_dropout: float = define_setting(
        0.15, "Fraction of words and terms dropped in training.", maximum=0.9
    )


@dataclass(frozen=True)
class TrainSettings:
    """How the towers are trained."""

    steps: int = define_setting(0, "Number of training steps. 0 derives it from the size of the graph.")
    early_stopping: int = define_setting(
        0, "Stop after this many steps without a gain in validation recall. --steps is then a limit."
    )
    batch_ads: int = define_setting(2000, "Seed ads per step.", minimum=1)
    learning_rate: float = define_setting(0.01, "Adam's learning rate.", minimum=1e-9)
    table_rate: float = define_setting(
        0.06, "Learning rate of row-wise Adagrad for embedding tables. 0 trains them with Adam."
    )
    decay: bool = define_setting(True, "Decay the learning rates to zero over the run.")
    hide: float = define_setting(
        0.3, "Fraction of seed edges that are masked and predicted. 0 leaves labels in the input.", maximum=1
    )
    cold_share: float = define_setting(
        0.15, "Fraction of seed ads and rare keywords with all their edges masked.", maximum=1
    )
    mute_share: float = define_setting(0.3, "Fraction of warm seed ads with their text masked.", maximum=1)
    negatives: int = define_setting(
        0, "Sampled negative examples per pair. 0 uses all the block's keywords.", maximum=1000
    )
    refit: float = define_setting(0.3, "Further steps on all edges, as a fraction of --steps.", maximum=2)
    warm_start: bool = define_setting(False, "Start from the weights of the serving version.")


@dataclass(frozen=True)
class IndexSettings:
    """How each category's keywords are indexed for search."""

    exact_below: int = define_setting(
        12_000, "Categories with fewer keywords than this are searched exactly.", minimum=256
    )
    index_recall: float = define_setting(
        0.99, "Recall against exact search that ScaNN is tuned to reach.", minimum=0.95, maximum=1
    )


@dataclass(frozen=True)
class RankSettings:
    """How candidates are ordered."""

    ranker: str = define_setting(
        "mlp", "The ranking model. none keeps the towers' order.", choices=("mlp", "ffm", "none")
    )
    objective: str = define_setting(
        "clicks",
        "What the order maximizes. conversions and sales need that column in ad_clicks.",
        choices=("clicks", "conversions", "sales"),
    )


@dataclass(frozen=True)
class SmoothSettings:
    """Whether a version's scores depend on those of the version before it."""

    smooth_scores: bool = define_setting(
        True, "Shrink known ads' scores toward the serving version's, so that lists change less each night."
    )


@dataclass(frozen=True)
class SuggestSettings:
    """The defaults of a suggestion list."""

    top_k: int = define_setting(100, "Keywords to suggest per ad.", minimum=1, maximum=MAX_TOP_K)
    exclude: str = define_setting(
        "bid", "Omit the keywords that an ad bids on, all that it has seen, or none.", choices=EXCLUDE_CHOICES
    )
    fold_variants: bool = define_setting(
        True, "Give close variants (plural, word order, misspelling, spacing) of a keyword one row."
    )


@dataclass(frozen=True)
class RulesSettings:
    """Where the business rules come from. A model stores their content, and not this setting."""

    rules: str = define_setting(
        "", "A TOML file of business rules, or none. If omitted, the serving version's rules are kept."
    )


@dataclass(frozen=True)
class ExportSettings:
    """The form of the SavedModel."""

    export_scann: bool = define_setting(False, "Export ScaNN's ops, which stock TF Serving does not have.")


@dataclass(frozen=True)
class PushSettings:
    """How a new model becomes the serving version."""

    force_push: bool = define_setting(False, "Serve the new model or logs even if they are not blessed.")
    keep_versions: int = define_setting(0, "Delete all but this many versions. 0 keeps all of them.")
    manual_promotion: bool = define_setting(False, "Store a new version as pending until `hetmatch promote`.")


@dataclass(frozen=True)
class ClusterSettings:
    """How work is divided between Beam workers."""

    min_shards: int = define_setting(
        1, "Minimum number of shards of each Beam job. Results do not depend on it.", minimum=1, maximum=4096
    )


@dataclass(frozen=True)
class Settings:
    """All settings, by group. Users name a setting without its group: `Settings.from_values(top_k=20)`."""

    read: ReadOptions = field(default_factory=ReadOptions)
    graph: GraphSettings = GraphSettings()
    encode: EncoderSettings = EncoderSettings()
    sample: SampleSettings = SampleSettings()
    towers: TowerSettings = TowerSettings()
    train: TrainSettings = TrainSettings()
    index: IndexSettings = IndexSettings()
    rank: RankSettings = RankSettings()
    smooth: SmoothSettings = SmoothSettings()
    suggest: SuggestSettings = SuggestSettings()
    rules: RulesSettings = RulesSettings()
    export: ExportSettings = ExportSettings()
    push: PushSettings = PushSettings()
    cluster: ClusterSettings = ClusterSettings()

    @classmethod
    def from_values(cls, **values: Any) -> Self:
        """Validates the user's settings, and fills in the defaults.

        Args:
            **values: Settings by the names of their flags.

        Returns:
            The complete settings.

        Raises:
            InputError: A name is unknown, or a value is invalid.
        """
        values = {
            name: os.fspath(value) if isinstance(value, os.PathLike) else convert_value(value)
            for name, value in values.items()
        }
        definitions = cls.get_definitions()
        for name, value in values.items():
            if name not in definitions:
                close_names = difflib.get_close_matches(name, definitions, n=1)
                hint = f" Did you mean {close_names[0]!r}?" if close_names else ""
                raise InputError(f"Unknown setting {name!r}.{hint}")
            validate_setting(definitions[name], value)

        groups = {}
        for group_name, group_type in cls.get_group_types().items():
            given_names = [definition.name for definition in fields(group_type) if definition.name in values]
            groups[group_name] = group_type(**{name: values[name] for name in given_names})
        return cls(**groups)

    @classmethod
    def get_group_types(cls) -> dict[str, Any]:
        """Returns the dataclass of each group, by the group's name."""
        return {group.name: group.type for group in fields(cls)}

    @classmethod
    def get_definitions(cls) -> dict[str, Field]:
        """Returns the dataclass field of each setting, by the setting's name."""
        group_types = cls.get_group_types().values()
        return {
            definition.name: definition for group_type in group_types for definition in fields(group_type)
        }

    def to_flat_dict(self, *group_names: str) -> dict[str, Any]:
        """Lists the values of some groups.

        Args:
            *group_names: The groups to include, such as "train". Without any, all groups are included.

        Returns:
            The value of each setting, by the setting's name.
        """
        groups = asdict(self)
        values: dict[str, Any] = {}
        for group_name in group_names or groups:
            values |= groups[group_name]
        return values
