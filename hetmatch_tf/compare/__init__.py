"""Runs the experiments of the HetMatch and SLPM papers on any logs, with one split and one step budget.

`run` is the entry point. `experiments` combines the `methods` with the recipes, `trials` runs each with
each seed, `results` aggregates the seeds, and `tables` and `summary` present them.
"""
