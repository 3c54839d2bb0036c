"""How well clusters agree with known classes, over five seeds.

By default the data is Mfeat. `--table` takes any Parquet file of features and one label column,
such as transformed cells with their gates. Rows labelled "Unlabeled" train, but are not scored.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

import dsom
from benchmarks.floor import print_table


def f1(truth, found):
    """Clusters are matched to classes one to one, and the classes' scores are averaged."""
    shared = pd.crosstab(np.asarray(truth), np.asarray(found)).to_numpy()
    scores = 2 * shared / (shared.sum(axis=1)[:, None] + shared.sum(axis=0))
    return scores[linear_sum_assignment(-scores)].sum() / len(shared)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", default=Path(__file__).parents[1] / "examples/mfeat.parquet")
    parser.add_argument("--label", default="digit")
    parser.add_argument("--clusters", type=int, default=10)
    parser.add_argument("--cells", action="store_true", help="10 x 10 units, and no scaling")
    args = parser.parse_args()
    X = pd.read_parquet(args.table)
    truth = X.pop(args.label)
    scored = (truth != "Unlabeled").to_numpy()
    settings = {"shape": (10, 10), "scale": None} if args.cells else {}
    lines = []
    for schedule in "auto", "fit":
        maps = [dsom.SOM(schedule=schedule, random_state=s, **settings).fit(X) for s in range(5)]
        for count, method in (args.clusters, "average"), (args.clusters, "ward"), (None, "average"):
            found = [dsom.measures.clusters(som, count, method=method) for som in maps]
            scores = [f1(truth[scored], np.asarray(each.predict(X))[scored]) for each in found]
            counts = " ".join(str(each.count) for each in found)
            lines.append((schedule, method, counts, np.mean(scores), min(scores), max(scores)))
    print_table(["schedule", "method", "clusters, by seed", "F1", "lowest", "highest"], lines)


if __name__ == "__main__":
    main()
