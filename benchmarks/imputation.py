"""How well `measures.impute` restores hidden values, beside column means and `KNNImputer`.

python -m benchmarks.imputation
"""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.impute import KNNImputer

import dsom

HIDDEN = 0.15  # the share of values


def standardised(X: np.ndarray) -> np.ndarray:
    return (X - X.mean(axis=0)) / X.std(axis=0)


def data_sets() -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    mfeat = pd.read_parquet(Path(__file__).parents[1] / "examples" / "mfeat.parquet")
    return {
        "noise, 3,000 x 5": random.normal(size=(3000, 5)),
        "noise, 300 x 30": random.normal(size=(300, 30)),
        "iris": standardised(datasets.load_iris().data),
        "wine": standardised(datasets.load_wine().data),
        "diabetes": standardised(datasets.load_diabetes().data),
        "breast cancer": standardised(datasets.load_breast_cancer().data),
        "digits": datasets.load_digits().data,
        "Mfeat": standardised(mfeat.drop(columns="digit").to_numpy(float)),
    }


def main() -> None:
    print("| data | `impute` | the winner's weight | `KNNImputer` |\n|---|---|---|---|")
    for name, X in data_sets().items():
        hidden = np.random.default_rng(1).random(X.shape) < HIDDEN
        hidden[hidden.all(axis=1)] = False
        gappy = np.where(hidden, np.nan, X)
        som = dsom.SOM().fit(gappy)
        guesses = [
            np.nanmean(gappy, axis=0),
            dsom.measures.impute(som, gappy),
            som.weights_.reshape(-1, X.shape[1])[som.predict(gappy)],
            KNNImputer().fit_transform(gappy),
        ]
        of_means, *errors = (np.square(guess - X)[hidden].mean() for guess in guesses)
        print(f"| {name} | {' | '.join(f'{error / of_means:.2f}' for error in errors)} |")


if __name__ == "__main__":
    main()
