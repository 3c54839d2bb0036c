"""Whole fits of 10 epochs on a GPU, beside fastersom on the same card: `python -m benchmarks.gpu`.

Both start from a NumPy array in the host's memory and from the principal plane, and end with
weights and every row's winner found. It needs the extra `cuda`, and fastersom.
"""

import argparse
from functools import partial

import numpy as np
import torch
from fastersom import SOM

import dsom
from benchmarks import workloads
from benchmarks.floor import best_time, print_table
from benchmarks.peers import principal_plane

EPOCHS = 10
CASES = {
    "patches": (workloads.patches, 100),
    "embeddings": (partial(workloads.embeddings, 1_000_000, 384), 100),
    "catalogue": (partial(workloads.catalogue, 5_000_000, 60, latent=6), 200),
}


def ours(X, side):
    return dsom.SOM((side, side), schedule=dsom.Cooling(EPOCHS), device="cuda").fit(X).weights_


def theirs(X, start):
    first = len(start) / 2
    last = first ** (-1 / (EPOCHS - 1))  # which it reaches only after the last epoch
    return np.asarray(
        SOM(*start.shape[:2], EPOCHS, first, last, start, device="cuda").fit(X).weights_
    )


def compare(name, X, side):
    fits = partial(ours, X, side), partial(theirs, X, principal_plane(X, (side, side)))
    maps = [dsom.Map.from_weights(fit().reshape(side, side, -1)).to("cuda") for fit in fits]
    mine, peers = (best_time(fit) for fit in fits)
    errors = (f"{dsom.measures.quantization_error(each, X):.5g}" for each in maps)
    default = best_time(partial(dsom.SOM((side, side), device="cuda").fit, X), 2)
    size = "{:,} x {}".format(*X.shape)
    return [name, size, f"{side} x {side}", mine, peers, peers / mine, *errors, default]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    names = parser.parse_args().only
    print(torch.cuda.get_device_name())
    header = ["workload", "data", "map", "dsom, s", "fastersom, s", "times faster"]
    header += ["dsom's error", "fastersom's", "dsom's default, s"]
    print_table(header, (compare(name, CASES[name][0](), CASES[name][1]) for name in names))


if __name__ == "__main__":
    main()
