"""Outliers and the density, on data with no signal and beside plain baselines.

``python -m benchmarks.outliers [ordinary] [novel] [likelihood] [stream]``, for docs/outliers.md
and docs/continuing.md.
"""

import sys
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import logsumexp
from sklearn import datasets
from sklearn.ensemble import IsolationForest
from sklearn.metrics import euclidean_distances, roc_auc_score
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import KFold
from sklearn.neighbors import NearestNeighbors

import dsom
from dsom.measures import outliers

RULES = {
    "SOM": dsom.SOM,
    "fit": lambda: dsom.SOM(schedule="fit"),
    "kMER": dsom.KMER,
    "k-means": lambda: dsom.KMeans(20, n_init=1),
}


def real() -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each data set's name, and its standardised rows and their classes, shuffled."""
    mfeat = pd.read_parquet("examples/mfeat.parquet")
    for name, (X, y) in {
        "wine": datasets.load_wine(return_X_y=True),
        "tumours": datasets.load_breast_cancer(return_X_y=True),
        "digits": datasets.load_digits(return_X_y=True),
        "Mfeat": (mfeat.drop(columns="digit").to_numpy(float), mfeat["digit"].to_numpy()),
    }.items():
        order = np.random.default_rng(0).permutation(len(X))
        # Pixels share a unit, and some hardly vary.
        yield name, (X / (1 if name == "digits" else X.std(axis=0)))[order], y[order]


def ordinary() -> Iterator[dict]:
    """The share of new rows from the training distribution that is flagged."""
    rng = np.random.default_rng(0)
    sizes = (50, 2), (50, 50), (200, 10), (200, 500), (2000, 2), (2000, 200), (20000, 10)
    cases = {f"noise, {n} x {d}": np.split(rng.normal(size=(n + 2000, d)), [n]) for n, d in sizes}
    for name, (train, new) in cases.items():
        shares = {rule: outliers(make().fit(train), new).mean() for rule, make in RULES.items()}
        yield {"data": name} | shares
    for name, X, _ in real():
        folds = [(X[train], X[new]) for train, new in KFold(3).split(X)]
        yield {"data": name} | {
            rule: np.mean([outliers(make().fit(train), new).mean() for train, new in folds])
            for rule, make in RULES.items()
        }


def novel() -> Iterator[dict]:
    """Up to three classes are held out in turn. Each cell is a mean over them."""
    for name, X, y in real():
        lines = []
        for held in np.unique(y)[: 1 if name == "tumours" else 3]:
            train, usual = np.array_split(X[y != held], [2 * (y != held).sum() // 3])
            new = np.vstack([usual, X[y == held]])
            is_novel = np.arange(len(new)) >= len(usual)
            scores = {
                "5th neighbour": NearestNeighbors().fit(train).kneighbors(new)[0][:, -1],
                "forest": -IsolationForest(random_state=0).fit(train).score_samples(new),
            }
            line = {}
            for rule, make in RULES.items():
                scores[rule] = -(model := make().fit(train)).score_samples(new)
                flagged = outliers(model, new)
                line[f"{rule} found"] = flagged[is_novel].mean()
                line[f"{rule} false"] = flagged[~is_novel].mean()
            for baseline in "5th neighbour", "forest":  # flagging as many usual rows as the SOM
                limit = np.quantile(scores[baseline][~is_novel], 1 - line["SOM false"])
                line[f"{baseline} found"] = (scores[baseline][is_novel] > limit).mean()
            lines.append(line | {f"{k} AUC": roc_auc_score(is_novel, v) for k, v in scores.items()})
        yield {"data": name} | dict(pd.DataFrame(lines).mean())


def likelihood() -> Iterator[dict]:
    """The mean log-density of a held-out third, for each feature."""
    noise = np.random.default_rng(0).normal(size=(3000, 100))
    cases = {"noise, 2000 x 2": noise[:, :2], "noise, 200 x 100": noise[:300]}
    for name, X in (cases | {name: X for name, X, _ in real()}).items():
        train, new = np.split(X, [2 * len(X) // 3])
        models = {rule: make() for rule, make in RULES.items()} | {
            "spherical mixture": GaussianMixture(10, covariance_type="spherical", random_state=0),
            "full Gaussian": GaussianMixture(),
        }
        logs = {k: model.fit(train).score_samples(new).mean() for k, model in models.items()}
        widths = X.std(axis=0).mean() * np.geomspace(0.2, 1.5, 16)
        best = max(widths, key=partial(kernel_density, *np.split(train, [4 * len(train) // 5])))
        logs["kernel density"] = kernel_density(train, new, best)
        yield {"data": name} | {k: mean / X.shape[1] for k, mean in logs.items()}


def kernel_density(train: np.ndarray, new: np.ndarray, width: float) -> float:
    """Summed directly, since a tree's bounds lose their digits on wide rows."""
    logs = logsumexp(-euclidean_distances(new, train, squared=True) / (2 * width**2), axis=1)
    return logs.mean() - np.log(len(train)) - train.shape[1] * np.log(width * np.sqrt(2 * np.pi))


def stream() -> Iterator[dict]:
    """Three quarters of the rows arrive in batches of 200, and the others never do."""
    noise = np.random.default_rng(0).normal(size=(6000, 50))
    cases = {"noise, 50 wide": noise, "noise, 2 wide": noise[:, :2]}
    for name, X in (cases | {name: X for name, X, _ in real() if len(X) > 1000}).items():
        seen, new = np.split(X, [3 * len(X) // 4])
        for rule in "SOM", "fit", "k-means":
            model = RULES[rule]()
            for first in range(0, len(seen), 200):
                model.partial_fit(seen[first : first + 200])
            error = dsom.measures.quantization_error(model, seen)
            refitted = type(model)(init=model).fit(seen)
            yield {
                "data": f"{name}, {rule}",
                "flagged, seen": outliers(model, seen).mean(),
                "flagged, new": outliers(model, new).mean(),
                "figure / measured error": model.map_.figures["quantization_error"] / error,
                "likelihood less a refit's": (model.score(new) - refitted.score(new)) / X.shape[1],
            }


if __name__ == "__main__":
    for table in sys.argv[1:] or ["ordinary", "novel", "likelihood", "stream"]:
        print(pd.DataFrame(globals()[table]()).set_index("data").round(3).to_string(), flush=True)
