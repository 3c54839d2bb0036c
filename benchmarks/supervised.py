"""Supervised maps with default settings, beside a constant and 15 nearest neighbours.

python -m benchmarks.supervised

Each figure is over five folds: the log loss for classes, and for numbers the squared error over the
target's variance. Columns of unlike units are standardised. The neighbours' votes can give a class
the probability 0, so they are also shown with a hundredth of the constant mixed in.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dsom


def data_sets():
    """Each one's name, features and target, and whether to standardise it."""
    mfeat = pd.read_parquet(Path(__file__).parents[1] / "examples" / "mfeat.parquet")
    yield "Mfeat", mfeat.drop(columns="digit"), mfeat["digit"].astype(int), True
    yield "digits", *datasets.load_digits(return_X_y=True), False
    yield "tumours", *datasets.load_breast_cancer(return_X_y=True), True
    yield "wine", *datasets.load_wine(return_X_y=True), True
    yield "diabetes", *datasets.load_diabetes(return_X_y=True), True
    rng = np.random.default_rng(0)
    for size in (3000, 5), (600, 200):
        name = "{:,} x {}".format(*size)
        yield f"coin flips, {name}", rng.normal(size=size), rng.integers(2, size=size[0]), False
        yield f"noise, {name}", rng.normal(size=size), rng.normal(size=size[0]), False


def compare(X, y, standardise):
    X, y = np.asarray(X, float), np.asarray(y)
    has_classes = y.dtype.kind != "f"
    models = {
        "constant": DummyClassifier() if has_classes else DummyRegressor(),
        "neighbours": (KNeighborsClassifier if has_classes else KNeighborsRegressor)(15),
        "map": dsom.SOMClassifier() if has_classes else dsom.SOMRegressor(),
    }
    found = {
        name: cross_val_predict(
            make_pipeline(StandardScaler(with_std=standardise), model),
            X,
            y,
            cv=KFold(5, shuffle=True, random_state=0),
            method="predict_proba" if has_classes else "predict",
        )
        for name, model in models.items()
    }
    if not has_classes:
        return {name: np.mean((each - y) ** 2) / y.var() for name, each in found.items()}
    found["neighbours, mixed"] = 0.99 * found["neighbours"] + 0.01 * found["constant"]
    accuracy = np.mean(np.unique(y)[found["map"].argmax(axis=1)] == y)
    return {name: log_loss(y, each) for name, each in found.items()} | {"map's accuracy": accuracy}


if __name__ == "__main__":
    table = pd.DataFrame({name: compare(*data) for name, *data in data_sets()}).T
    print(table.to_string(float_format="{:.3f}".format, na_rep=""))
