"""One search on the GPU, written with each library that dsom could have used."""

import cupy
import numpy as np
import torch
from numba import cuda, float32

from benchmarks.floor import best_time, print_table
from benchmarks.gpu import ours
from benchmarks.workloads import patches
from dsom.kernels.cuda import search

FEATURES, TILE = 36, 128


def with_cupy(rows, units, winners):
    halves = (units * units).sum(axis=1) / 2
    for start in range(0, len(rows), 2**15):
        scores = rows[start : start + 2**15] @ units.T
        scores -= halves
        winners[start : start + 2**15] = scores.argmax(axis=1)


@cuda.jit(fastmath=True)
def with_numba(rows, units, winners):
    """A thread keeps its row in registers, and a block shares a tile of units."""
    row, x = min(cuda.grid(1), len(rows) - 1), cuda.local.array(FEATURES, float32)
    tile = cuda.shared.array((TILE, FEATURES), float32)
    for k in range(FEATURES):
        x[k] = rows[row, k]
    best, winner = float32(np.inf), 0
    for first in range(0, len(units), TILE):
        cuda.syncthreads()
        for k in range(FEATURES):
            tile[cuda.threadIdx.x, k] = units[min(first + cuda.threadIdx.x, len(units) - 1), k]
        cuda.syncthreads()
        for j in range(TILE):
            squared = float32(0)
            for k in range(FEATURES):
                step = x[k] - tile[j, k]
                squared += step * step
            if squared < best:
                best, winner = squared, first + j
    winners[row] = winner


def main():
    data = patches()
    trained = ours(100).fit(data).map_
    encoded = trained.encoding.encode(data, np.float32)[0], np.float32(trained.points)
    rows, units = (torch.from_numpy(each).cuda() for each in encoded)
    winners = torch.empty(len(rows), dtype=torch.int32, device="cuda")
    arrays = [cupy.from_dlpack(each) for each in (rows, units, winners)]

    def with_triton():
        winners[:] = search.nearest(rows, units, np.arange(len(units)), 1, False)[0][:, 0]

    ways = {
        "Triton: float16 screen, float64 re-check": with_triton,
        "numba-cuda: fused, float32": lambda: with_numba[-(-len(rows) // TILE), TILE](*arrays),
        "CuPy: product, then argmax, float32": lambda: with_cupy(*arrays),
    }
    found, table = [], []
    for name, way in ways.items():
        seconds = best_time(lambda way=way: (way(), torch.cuda.synchronize()), 6)
        found.append(winners.clone())
        table.append([name, seconds * 1000, int((winners != found[0]).sum())])
    print_table(["search", "ms", "winners unlike the first's"], table)


if __name__ == "__main__":
    main()
