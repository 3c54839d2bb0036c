"""dsom beside other libraries: whole fits on the same data, map, epochs and cores."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.stats import gmean

import dsom
from benchmarks.contenders import EPOCHS, KMEANS, SOMS
from benchmarks.floor import print_table
from benchmarks.workloads import WORKLOADS

PEERS = ("fastersom", "xpysom", "somoclu", "minisom")
SEQUENTIAL = ("dsom_sequential", "minisom")


def principal_plane(X, shape):
    sample = X[:: len(X) // 4096 + 1].astype(float)
    _, lengths, axes = np.linalg.svd(sample - sample.mean(axis=0), full_matrices=False)
    sides = [np.linspace(-1, 1, n) for n in shape]
    grid = np.stack(np.meshgrid(*sides, indexing="ij"), axis=-1)[..., np.argsort(shape)[::-1]]
    return np.float32(sample.mean(axis=0) + grid * lengths[:2] / len(sample) ** 0.5 @ axes[:2])


def compete(X, shape, pythons, names):
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        chosen = np.random.default_rng(0).choice(len(X), np.prod(shape), replace=False)
        for name, array in (
            ("data", X),
            ("start", principal_plane(X, shape)),
            ("centres", X[chosen]),
        ):
            np.save(f"{folder}/{name}.npy", array)
        for name in names:
            python = sys.executable if "dsom" in name else pythons.get(name, pythons["peers"])
            if not Path(python).exists():
                continue
            command = [python, "-m", "benchmarks.contenders", name, folder]
            run = subprocess.run(command, capture_output=True, text=True)
            if run.returncode:
                print(f"{name} failed: {run.stderr.strip().splitlines()[-1]}", file=sys.stderr)
                continue
            trained = dsom.Map.from_weights(np.load(f"{folder}/weights.npy").reshape(*shape, -1))
            error = dsom.measures.quantization_error(trained, X)
            results[name] = json.loads(run.stdout.splitlines()[-1]) | {"error": error}
    return results


def report(results):
    def fastest(names, of):
        return min((of[name] for name in names if name in of), key=lambda r: r["seconds"])

    def cell(r):
        seconds = f"{r['seconds']:.2f}" if r["seconds"] < 100 else f"{r['seconds']:,.0f}"
        return (
            f"{seconds} s, {r['error']:.4g}, {r['memory'] / 1e6:.0f} MB"
            if r["whole"]
            else f"~{seconds} s"
        )

    for ours, peers in (
        ("dsom_default", PEERS),
        ("dsom_fixed", PEERS),
        ("dsom_kmeans", ("faiss", "sklearn", "superkmeans")),
    ):
        names = [n for n in (ours, *peers) if all(n in of for of in results.values())]
        if ours not in names:
            continue
        gains = {
            w: fastest(peers, of)["seconds"] / of[ours]["seconds"] for w, of in results.items()
        }
        rows = [[w, gains[w], *(cell(of[n]) for n in names)] for w, of in results.items()]
        print_table(["workload", "times faster", *names], rows)
        worst, mean = min(gains, key=gains.get), gmean(list(gains.values()))
        print(
            f"\nGeometric mean of {len(gains)}: {mean:.1f}x. Worst: {gains[worst]:.1f}x, {worst}.\n"
        )


def plot(results, output):
    import matplotlib.pyplot as plt

    figure, ax = plt.subplots(figsize=(7, 4.4), layout="constrained")
    for name, marker in zip(("dsom_fixed", *PEERS), "os^vD", strict=True):
        points = [(of[name]["seconds"], w) for w, of in results.items() if name in of]
        if points:
            ax.plot(*zip(*points, strict=True), marker, label=name.removesuffix("_fixed"))
    ax.set(xscale="log", xlabel="seconds for a whole fit of 20 epochs")
    ax.invert_yaxis()
    ax.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(output, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default=".venv-peers/bin/python")
    parser.add_argument("--somoclu", default=".venv-somoclu/bin/python", help="it needs NumPy 1")
    parser.add_argument("--superkmeans", default=".venv-superkmeans/bin/python")
    parser.add_argument("--plot", help="a PNG file to write")
    parser.add_argument("--sequential", action="store_true", help="only that rule, and MiniSom")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=WORKLOADS, help="workloads")
    parser.add_argument("--fastest", action="store_true", help="of the other SOMs, only fastersom")
    parser.add_argument("--no-kmeans", action="store_true")
    parser.add_argument("--quick", action="store_true")
    args = parser.parse_args()
    pythons = {"peers": args.peers, "somoclu": args.somoclu, "superkmeans": args.superkmeans}
    if args.sequential:
        rows = []
        for name, (make, shape) in list(WORKLOADS.items())[:3]:
            found = compete(X := make(), shape, pythons, SEQUENTIAL)
            ours, theirs = (EPOCHS * len(X) / found[each]["seconds"] for each in SEQUENTIAL)
            rows.append([name, f"{ours:,.0f}", f"{theirs:,.0f}", ours / theirs])
        print_table(["workload", "dsom, rows a second", "MiniSom", "times faster"], rows)
        return
    left_out = {SEQUENTIAL[0], *(PEERS[1:] if args.fastest else ())}
    left_out |= {fit.__name__ for fit in KMEANS if args.no_kmeans}
    names = [fit.__name__ for fit in SOMS | KMEANS if fit.__name__ not in left_out]
    results = {
        name: compete(
            make(2000) if args.quick else make(), (6, 6) if args.quick else shape, pythons, names
        )
        for name, (make, shape) in WORKLOADS.items()
        if name in args.only
    }
    report(results)
    if args.plot:
        plot(results, args.plot)


if __name__ == "__main__":
    main()
