"""Matches, filters and ranks keywords. `suggest`, `serve`, `evaluate`, `score` and `plan` all call this.

`batches` loads a model and ranks the keywords of an ad batch, and `tables` converts them to rows. Two
subclasses add the public methods: `related_queries`, which delegates to `related_search` and `vectors`, and
`queries`, which answers requests for suggestions and delegates to `frames`.
"""

from hetmatch_tf.recommender.queries import Answer, Recommender, Suggestion

__all__ = ["Answer", "Recommender", "Suggestion"]
