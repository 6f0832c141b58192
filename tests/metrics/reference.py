"""The metrics as float64 loops over a dense matrix, and data to try them on."""

import numpy as np


def problem(seed, queries=40, items=150, identities=12, dim=8, noise=1.0, cameras=True):
    rng = np.random.default_rng(seed)
    centres, arguments = rng.normal(size=(identities, dim)), {}
    for side, rows in {"query": queries, "gallery": items}.items():
        if rows:
            ids = arguments[f"{side}_ids"] = rng.integers(identities, size=rows)
            arguments[side] = (centres[ids] + noise * rng.normal(size=(rows, dim))).astype(
                np.float32
            )
            if cameras:
                arguments[f"{side}_cameras"] = rng.integers(3, size=rows)
    return arguments


def distances(query, gallery, metric):
    """Euclidean, between unit rows for "cosine"."""
    query, gallery = (np.asarray(rows, float) for rows in (query, gallery))
    if metric == "cosine":
        query, gallery = (rows / np.linalg.norm(rows, axis=1)[:, None] for rows in (query, gallery))
    return np.array([np.linalg.norm(gallery - row, axis=1) for row in query])


def candidates(data, metric="cosine", matrix=None):
    """For each query, the (distance, is a match, identity, column) that count, nearest first."""
    side = "gallery" if "gallery" in data else "query"
    matrix = distances(data["query"], data[side], metric) if matrix is None else matrix
    for q, identity in enumerate(data["query_ids"]):
        ranked = []
        for g, other in enumerate(data[f"{side}_ids"]):
            same_camera = (
                "query_cameras" in data and data["query_cameras"][q] == data[f"{side}_cameras"][g]
            )
            if not (identity == other and same_camera) and not (side == "query" and q == g):
                ranked.append((matrix[q, g], identity == other, other, g))
        yield sorted(ranked)  # at equal distance False comes first: against the model


def ranking(data, metric="cosine", matrix=None):
    found = []
    for ranked in candidates(data, metric, matrix):
        ranks = [rank for rank, item in enumerate(ranked, 1) if item[1]]
        if total := len(ranks):
            steps = list(enumerate(ranks, 1))
            found.append(
                {
                    "map": sum(k / r for k, r in steps) / total,
                    "map_trapezoid": sum(
                        k / r + ((k - 1) / (r - 1) if r > 1 else 1) for k, r in steps
                    )
                    / total
                    / 2,
                    "minp": total / ranks[-1],
                    "map_at_r": sum(k / r for k, r in steps if r <= total) / total,
                    "r_precision": sum(r <= total for r in ranks) / total,
                    "mrr": 1 / ranks[0],
                    **{f"rank{k}": ranks[0] <= k for k in (1, 5, 10)},
                }
            )
    return {name: np.mean([query[name] for query in found]) for name in found[0]} | {
        "scored": len(found)
    }


def figures(scores, like):
    summary = scores.summary()
    return {name: summary[name] for name in like}
