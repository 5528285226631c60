"""What candidate sources and feature families read: one model's data, and the ads of one batch."""

from dataclasses import dataclass

import numpy as np

from hetmatch_tf.core import storage
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.row_sets import take_field_rows
from hetmatch_tf.match.matcher import AdBatch, Matcher
from hetmatch_tf.rank.keyword_table import KeywordTable
from hetmatch_tf.rank.lexicon import Lexicon, find_stop_words
from hetmatch_tf.rank.linear_model import LinearModel
from hetmatch_tf.rank.meaning import MeaningIndex
from hetmatch_tf.rank.objective import Objective

NETWORK_FILE_NAME = "network.npy"
LINEAR_DIRECTORY = "linear"
MEANING_DIRECTORY = "meaning"


class RankingContext:
    """The read-only data of one graph variant, which all batches and threads share.

    Attributes:
        matcher: The towers' embeddings and index.
        graph: The graph variant.
        lexicon: Its inverted indexes.
        linear_model: Its linear classifiers. None if the ads have no text, or for a model of format 1.
        meaning_index: Its search by meaning. None without a text encoder.
        node_table: The `KeywordTable` of all keyword nodes, in node order.
        objective: The value of each keyword's clicks. None for `--objective=clicks`.
        id_count: An exclusive upper bound on the ids of nodes, words and terms.
    """

    def __init__(self, matcher: Matcher, evidence_directory: str, ignores_stop_words: bool = True) -> None:
        """Opens the data.

        Args:
            matcher: The matcher of the graph variant.
            evidence_directory: The output of the evidence stage, with a directory for each variant.
            ignores_stop_words: False for a ranker of format 1, which was fitted with them.
        """
        self.matcher = matcher
        self.graph = matcher.graph
        directory = storage.get_local_copy(f"{evidence_directory}/{self.graph.variant}")
        self.lexicon = Lexicon(directory, find_stop_words(self.graph) if ignores_stop_words else None)
        network_vectors = storage.map_array(f"{directory}/{NETWORK_FILE_NAME}")
        self.linear_model = None
        if storage.list_names(f"{directory}/{LINEAR_DIRECTORY}"):
            self.linear_model = LinearModel(f"{directory}/{LINEAR_DIRECTORY}")
        self.meaning_index = None
        if self.graph.text_vectors:
            self.meaning_index = MeaningIndex(self.graph, f"{directory}/{MEANING_DIRECTORY}")
        self.node_table = KeywordTable.from_graph(
            self.graph, self.lexicon, matcher.keys, network_vectors, self.linear_model, self.meaning_index
        )
        self.objective = Objective.load(directory)
        vocabulary = self.graph.vocabulary
        # New text uses one more word id, for the words that the vocabulary lacks.
        word_limit = len(vocabulary.words) + 1
        self.id_count: int = max(*self.graph.counts.values(), word_limit, len(vocabulary.hashes))


@dataclass(frozen=True)
class AdProfiles:
    """A batch of ads, with what several sources and features derive from them. Each has a row for each ad.

    Attributes:
        ads: The ads.
        title_words: The title's distinct word ids, weighted by TF-IDF.
        title_posting_rows: `title_words` as a query for `Lexicon.search_index`.
        own_keywords: The ad's strongest keyword nodes, with weights that sum to 1. Empty for a new ad.
        own_words: The words of `own_keywords` as one text of unit length.
        likely_keywords: The towers' best keyword nodes, weighted by the softmax of their scores.
        document_words: The distinct word ids of the title and the description, of unit length.
        similar_documents: The result of `MeaningIndex.search_documents`. Empty without a text encoder.
    """

    ads: AdBatch
    title_words: RaggedArray
    title_posting_rows: RaggedArray
    own_keywords: RaggedArray
    own_words: RaggedArray
    likely_keywords: RaggedArray
    document_words: RaggedArray
    similar_documents: RaggedArray

    def __len__(self) -> int:
        return len(self.title_words)

    def take_rows(self, rows: np.ndarray) -> "AdProfiles":
        """Selects some of the ads.

        Args:
            rows: [count] indices into the batch.

        Returns:
            The profiles of those ads.
        """
        return take_field_rows(self, rows)
