"""The keyword hosting tool (HetMatch, appendix): additions, negatives, bid changes and pauses for each ad.

`planner.Planner` is the entry point. It reads a `source.AccountSource`, fits the model of `conversion`, and
calls one module for each action. `reasons` has their sentences, and `review` and `uploads` their files.
"""
