import numpy as np

from hetmatch_tf.match.embed import ChunkEmbedder


def compute_embeddings(towers, graph, directory, **options):
    """Returns the queries and the keys. Each round runs in reverse, as a runner may run it."""
    embedder = ChunkEmbedder(towers, graph, f"{directory}/states", **options)
    for tasks in embedder.list_task_rounds():
        for task in reversed(tasks):
            embedder.run_task(task)
    embedder.write_vectors(str(directory))
    return np.load(directory / "queries.npy"), np.load(directory / "keys.npy")
