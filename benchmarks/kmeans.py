"""`KMeans(k).fit(X)` beside the same call in scikit-learn, each with its own defaults."""

import sys
import time

from scipy.stats import gmean
from sklearn.cluster import KMeans

import dsom
from benchmarks.floor import print_table
from benchmarks.workloads import WORKLOADS

CASES = [
    ("catalogue", 8),
    ("mixture", 8),
    ("fashion", 8),
    ("sentences", 8),
    ("patches", 50),
    ("uniform", 50),
    ("cytometry", 100),
    ("embeddings", 200),
    ("tiles", 300),
    ("words", 676),
    ("sentences", 1000),
]


def fitted(kind, k, X):
    """The seconds of a fit, the best of up to three, and its inertia."""
    times = []
    while len(times) < 3 and sum(times) < 4:
        began = time.perf_counter()
        kmeans = kind(k, random_state=0).fit(X)
        times.append(time.perf_counter() - began)
    return min(times), kmeans.inertia_


def main(quick):
    rows = []
    for name, k in CASES[: 1 if quick else None]:
        X = WORKLOADS[name].make(2000) if quick else WORKLOADS[name].make()
        dsom.KMeans(k).fit(X)  # It loads compiled code.
        (ours, inertia), (theirs, least) = (fitted(kind, k, X) for kind in (dsom.KMeans, KMeans))
        rows.append([name, k, ours, theirs, theirs / ours, f"{inertia / least - 1:+.1%}"])
    print_table(["workload", "k", "dsom, s", "scikit-learn, s", "times faster", "inertia"], rows)
    print(f"\nGeometric mean: {gmean([row[4] for row in rows]):.1f}x.")


if __name__ == "__main__":
    main("--quick" in sys.argv)
