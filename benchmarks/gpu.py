"""Whole 10-epoch fits on one GPU, against fastersom, from the same array in host memory."""

import argparse
import time
from functools import partial

import fastersom
import numpy as np
import torch

import dsom
from benchmarks.floor import print_table
from benchmarks.workloads import catalogue, patches

EPOCHS, END = 10, 1.0
CASES = [
    ("patches", partial(patches, 480_000), 30),
    ("patches", partial(patches, 480_000), 100),
    ("catalogue", partial(catalogue, 5_000_000, 60), 200),
]
QUICK = [("patches", partial(patches, 20_000), 20)]


def ours(side):
    return dsom.SOM((side, side), schedule=dsom.Cooling(EPOCHS, side / 4, END), device="cuda")


def theirs(side, init):
    # Its range would reach sigma_final one epoch after its last: aim past END for the same ranges.
    start = side / 4
    final = start * (END / start) ** (EPOCHS / (EPOCHS - 1))
    return fastersom.SOM(side, side, EPOCHS, start, final, init=init, random_state=0, device="cuda")


def seconds(estimator, rows, repeats):
    """The median of some fits, after one that compiles the kernels. A fit ends on the host."""
    times = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        estimator.fit(rows)
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:]))


def error(estimator, rows, side):
    trained = dsom.Map.from_weights(estimator.weights_.reshape(side, side, -1))
    winners = trained.predict(rows, "cuda")
    misses = rows - np.float32(trained.weights).reshape(side * side, -1)[winners]
    return float(np.linalg.norm(misses, axis=1).mean(dtype=float))


def compare(name, make, side):
    rows = make()
    repeats, som = 9 if len(rows) < 10**6 else 3, ours(side)
    own = seconds(som, rows, repeats), error(som, rows, side)
    for init in ("sample", "random"):
        peer = theirs(side, init)
        other = seconds(peer, rows, repeats), error(peer, rows, side)
        size = "{:,} x {}".format(*rows.shape)
        errors = f"{own[1]:.4f}", f"{other[1]:.4f}"
        yield name, size, f"{side} x {side}", init, own[0], other[0], other[0] / own[0], *errors


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    cases = QUICK if parser.parse_args().quick else CASES
    print(torch.cuda.get_device_name(), "| fastersom", fastersom.__version__, end="\n\n")
    header = ["data", "size", "map", "fastersom's init", "dsom, s", "fastersom, s", "speed-up"]
    rows = [row for case in cases for row in compare(*case)]
    print_table([*header, "dsom's error", "fastersom's error"], rows)


if __name__ == "__main__":
    main()
