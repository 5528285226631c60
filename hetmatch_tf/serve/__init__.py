"""The HTTP API and the suggestion and audit pages.

A request passes through `admission`, `api` and `batcher` to the `model` that `watcher` keeps loaded.
The package `audits` has the routes of the audit page, which need no model.
"""
