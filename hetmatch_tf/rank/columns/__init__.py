"""Ranks by the user's own columns (`--features`).

A logistic regression adds a correction to the ranker's calibrated log-odds. All inputs of a column are zero
for an ad without a value, so that ad keeps the score of a model without the column.
"""
