"""One library's timed fit, in a process of its own: `python -m benchmarks.contenders NAME FOLDER`.

It imports dsom only when dsom is the contender, so that it runs in the peers' environment.
Every SOM gets the same start, 20 epochs, and a Gaussian range that falls from half the side to 1.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np

EPOCHS = 20


def dsom_fixed(X, start, setting):
    import dsom

    return dsom.SOM(start.shape[:2], schedule=dsom.Cooling(EPOCHS)).fit(X).weights_


def dsom_default(X, start, setting):
    import dsom

    return dsom.SOM(start.shape[:2]).fit(X).weights_


def dsom_sequential(X, start, setting):
    import dsom

    schedule = dsom.Cooling(EPOCHS)
    return dsom.SOM(start.shape[:2], schedule=schedule, algorithm="sequential").fit(X).weights_


def fastersom(X, start, batch_size):
    from fastersom import SOM

    first = max(start.shape[:2]) / 2
    last = first ** (-1 / (EPOCHS - 1))  # which it reaches only after the last epoch
    som = SOM(*start.shape[:2], EPOCHS, first, last, start, device="cpu", batch_size=batch_size)
    return np.asarray(som.fit(X).weights_)


def xpysom(X, start, batch_size):
    from xpysom import XPySom

    first = max(start.shape[:2]) / 2
    som = XPySom(
        *start.shape,
        sigma=first,
        sigmaN=first ** (-1 / (EPOCHS - 1)),
        std_coeff=1,
        n_parallel=batch_size,
        xp=np,
    )
    som._weights = start.copy()
    som.train(X, EPOCHS)
    return som.get_weights()


def minisom(X, start, setting):
    from minisom import MiniSom

    som = MiniSom(
        *start.shape, sigma=max(start.shape[:2]) / 2, sigma_decay_function="inverse_decay_to_one"
    )
    som._weights = start.astype(float)
    som.train(X, EPOCHS, random_order=True, use_epochs=True)
    return som.get_weights()


def somoclu(X, start, setting):
    from somoclu import Somoclu

    rows, cols, _ = start.shape
    som = Somoclu(cols, rows, start.copy(), compactsupport=False, std_coeff=1)
    som.train(X, EPOCHS, max(rows, cols) / 2, 1, "exponential", 1, 1)
    return som.codebook


def dsom_kmeans(X, centres, setting):
    import dsom

    return dsom.KMeans(len(centres), init=centres, max_iter=EPOCHS, tol=0).fit(X).cluster_centers_


def faiss(X, centres, setting):
    from faiss import Kmeans

    limits = {"min_points_per_centroid": 1, "max_points_per_centroid": len(X)}
    kmeans = Kmeans(X.shape[1], len(centres), niter=EPOCHS, **limits)
    kmeans.train(X, init_centroids=centres)
    return kmeans.centroids


def sklearn(X, centres, setting):
    from sklearn.cluster import KMeans

    kmeans = KMeans(len(centres), init=centres, max_iter=EPOCHS, tol=0)
    return kmeans.fit(X).cluster_centers_


def superkmeans(X, centres, setting):
    """It draws its own start."""
    from superkmeans import SuperKMeans

    every_row = {"sampling_fraction": 1.0, "max_points_per_cluster": len(X)}
    kmeans = SuperKMeans(*centres.shape, False, iters=EPOCHS, early_termination=False, **every_row)
    return kmeans.train(X)


# Each contender's settings to choose among, and the seconds past which it gets fewer rows.
SOMS = {
    dsom_fixed: ([None], np.inf),
    dsom_default: ([None], np.inf),
    fastersom: ([None, 256, 1024, 4096], np.inf),
    xpysom: ([0, 256, 1024], 8),
    somoclu: ([None], 8),
    minisom: ([None], 4),
    dsom_sequential: ([None], 2),
}
KMEANS = {fit: ([None], np.inf) for fit in (dsom_kmeans, faiss, sklearn, superkmeans)}


def timed(fit, X, start, setting):
    began = time.perf_counter()
    weights = fit(X, start, setting)
    return time.perf_counter() - began, weights


def peak_memory():
    """In bytes. Unlike getrusage, this does not start from the parent's."""
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def main(name, folder):
    fit = globals()[name]
    settings, patience = (SOMS | KMEANS)[fit]
    X = np.load(folder / "data.npy")
    start = np.load(folder / ("start.npy" if fit in SOMS else "centres.npy"))

    def rows(count):
        return X if count >= len(X) else X[np.linspace(0, len(X) - 1, count).astype(int)]

    probe = rows(200 if fit is minisom else 2000 if fit is somoclu else 8192)
    fit(probe[: max(len(start), 100)], start, settings[0])  # imports, and loads compiled code
    seconds, setting = min((timed(fit, probe, start, s)[0], i) for i, s in enumerate(settings))
    X, n_rows = rows(int(min(len(X), len(probe) * max(patience / seconds, 1)))), len(X)
    times = []
    while len(times) < 3 and sum(times) < 6:
        seconds, weights = timed(fit, X, start, settings[setting])
        times.append(seconds)
    np.save(folder / "weights.npy", weights)
    result = {"seconds": min(times) * n_rows / len(X), "whole": len(X) == n_rows}
    print(json.dumps(result | {"memory": peak_memory()}))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
