"""Candidate generation, features, the relevance filter and the rankers.

`ranking.Ranking` is the entry point for inference, and `stage.fit_ranking` for training. Data flows through
`sources/` -> `candidates` -> `features/` -> `blend` and `rankers` -> `relevance` -> `reasons`.
"""
