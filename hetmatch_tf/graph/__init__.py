"""The stored graph: nodes with features, edges in order of descending weight, and the held-out pairs.

A node is identified by its index among the nodes of its type. `store.Graph` reads a graph, and
`build.job.build_graph` writes one.
"""
