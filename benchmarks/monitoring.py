"""How good a map each schedule finds: `python -m benchmarks.monitoring [--tuning] [--quick]`.

Each is compared with 30 points on a slow cooling, on rows that no fit sees. The *shortfall* is how
far its score of fit and order lies below the best point's. The *gain* is the share of the rise in
log-likelihood, from the disentangled map to the best point, that it reaches. The criteria were
tuned on the TUNING cases' data alone. Nothing here is a timing.
"""

import argparse
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import datasets

import dsom
from benchmarks import workloads
from dsom.kernels.blas import one_blas_thread
from dsom.training.dataset import Dataset
from dsom.training.finishing import map_of
from dsom.training.model import Model
from dsom.training.phase import epochs_at

SLOW_EPOCHS, COLDEST, TEST_ROWS = 300, 0.2, 2000
SCHEDULES = {name: name for name in ("auto", "fit", "udl", "ov")}
RULES = {
    "SOM": (dsom.SOM, "batch"),
    "kMER": (dsom.KMER, "batch"),
    "sequential SOM": (dsom.SOM, "sequential"),
    "sequential kMER": (dsom.KMER, "sequential"),
}


def standardised(rows):
    return (rows - rows.mean(axis=0)) / rows.std(axis=0)


@cache
def mfeat():
    table = pd.read_parquet(Path(__file__).parents[1] / "examples" / "mfeat.parquet")
    return standardised(table.drop(columns="digit").to_numpy(float))


def skewed(rows, seed):
    """Six lognormal clusters of very different sizes."""
    rng = np.random.default_rng(seed)
    cluster = rng.choice(6, rows, p=0.5 ** np.array([1, 2, 3, 4, 5, 5]))
    return rng.normal(0, 3, (6, 12))[cluster] + rng.lognormal(0, 0.6, (rows, 12))


DATA = {  # of the number of rows wanted, which real data may exceed or lack, and a seed
    "4M-50D": lambda n, seed: workloads.mixture(n, seed=seed),
    "Mfeat": lambda n, seed: mfeat(),
    "3-D manifold": lambda n, seed: workloads.catalogue(n, seed=seed),
    "noise": lambda n, seed: workloads.uniform(n, 5, seed=seed),
    "patches": lambda n, seed: workloads.patches(n + n % 2, seed=seed),
    "diabetes": lambda n, seed: standardised(datasets.load_diabetes().data),
    "grey tiles": lambda n, seed: workloads.patches(n + n % 2, (6, 6), seed + 9)[:, 1::3],
    "S-curve": lambda n, seed: datasets.make_s_curve(n, noise=0.05, random_state=seed)[0],
    "topics": lambda n, seed: workloads.embeddings(n, 64, seed),
    "blobs": lambda n, seed: datasets.make_blobs(n, 10, centers=12, random_state=seed)[0],
    "digits": lambda n, seed: datasets.load_digits().data,
    "tumours": lambda n, seed: standardised(datasets.load_breast_cancer().data),
    "Fashion-MNIST": lambda n, seed: workloads.fashion(n * (seed + 1))[-n:],
    "photographs": lambda n, seed: workloads.patches(n + n % 2, (2, 2), seed),
    "Swiss roll": lambda n, seed: datasets.make_swiss_roll(n, noise=0.3, random_state=seed)[0],
    "6-D manifold": lambda n, seed: workloads.catalogue(n, 20, latent=6, seed=seed),
    "skewed clusters": skewed,
}


class Case(NamedTuple):
    data: str
    rows: int
    side: int
    rule: str = "SOM"

    def split(self, seed):
        rows = DATA[self.data](self.rows + TEST_ROWS, seed)
        rows = np.random.default_rng(seed).permutation(rows)
        return rows[: self.rows], rows[self.rows :][:TEST_ROWS]

    def estimator(self, schedule, seed):
        rule, algorithm = RULES[self.rule]
        shape = (self.side, self.side)
        return rule(shape, schedule=schedule, algorithm=algorithm, random_state=seed)


TUNING = [
    *(Case("4M-50D", 2000, 10, rule) for rule in RULES),
    Case("Mfeat", 1500, 14),
    Case("Mfeat", 1500, 8, "kMER"),
    Case("digits", 1300, 6),
    Case("Fashion-MNIST", 6000, 20),
    Case("patches", 36_000, 30),
    Case("3-D manifold", 56_000, 10),
    Case("noise", 1000, 16),
    Case("skewed clusters", 3000, 16),
]
UNSEEN = [
    Case("tumours", 400, 4),
    Case("tumours", 400, 10),
    Case("diabetes", 300, 5),
    Case("grey tiles", 30_000, 20),
    Case("photographs", 60_000, 80),
    *(Case("photographs", 4000, 12, rule) for rule in RULES),
    Case("Swiss roll", 5000, 30),
    Case("S-curve", 20_000, 8),
    Case("6-D manifold", 5000, 20),
    Case("6-D manifold", 2000, 12, "kMER"),
    Case("topics", 20_000, 24),
    Case("blobs", 30_000, 40),
]


def slow_run(estimator, train, epochs=SLOW_EPOCHS, points=30):
    """Maps along one slow cooling, from the disentangled map to the fully cooled one."""
    job = estimator.job(train)
    s0 = max(estimator.shape) / 2
    warm_up = [epoch._replace(progress=0.0) for epoch in epochs_at(np.full(15, s0))]
    cooling = epochs_at(np.geomspace(s0, COLDEST, epochs), first=15)
    with one_blas_thread(), Dataset.of(job) as dataset:
        model = Model(job, dataset)
        rule, data = model.rule, model.chunks()
        state = rule.start(model.starts[0])
        for stretch in (warm_up, *np.array_split(np.fromiter(cooling, object), points)):
            for epoch in stretch:
                state, _ = rule.epoch(state, data, epoch)
            assessed, seen = rule.assess(state, data)
            yield map_of(model, assessed, epoch.sigma, seen)


def measure(case, seed, schedules=SCHEDULES, slow_epochs=SLOW_EPOCHS):
    """A record for each schedule that the case's rule supports."""
    train, test = case.split(seed)

    def figures(trained):
        names = ["quantization_error", "topographic_error", "log_likelihood"]
        error, disorder, likelihood = dsom.measures.evaluate(trained, test, names).values()
        return np.log(error), disorder, likelihood

    slow = slow_run(case.estimator(dsom.Cooling(1), seed), train, slow_epochs)
    errors, disorders, likelihoods = np.transpose([figures(trained) for trained in slow])

    def score(error, disorder):
        return (errors[0] - error) / (errors[0] - errors.min()) - 1.5 * disorder

    for name, schedule in schedules.items():
        if name != "ov" or "kMER" in case.rule:
            fitted = case.estimator(schedule, seed).fit(train)
            error, disorder, likelihood = figures(fitted)
            yield case._asdict() | {
                "schedule": name,
                "shortfall": score(errors, disorders).max() - score(error, disorder),
                "gain": (likelihood - likelihoods[0]) / (likelihoods.max() - likelihoods[0]),
                "error": disorder,
                "cooled": disorders[-1],
                "epochs": fitted.history_.attrs["epochs_in_all"],
            }


def row(case, records):
    """Means over the seeds, with the worst in brackets."""
    cells = [case.data, f"{case.rows:,}", f"{case.side} x {case.side}", case.rule]
    for name in SCHEDULES:
        own = records[records.schedule == name]
        merit = f"{own.gain.mean():.2f} ({own.gain.min():.2f})"
        if name == "auto":
            merit = f"{own.shortfall.mean():.3f} ({own.shortfall.max():.3f})"
        cells.append(f"{merit}, {own.error.mean():.2f}, {own.epochs.max()}" if len(own) else "")
    return cells


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true", help="the cases that were tuned on")
    parser.add_argument("--quick", action="store_true", help="two small cases, one seed")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    cases, seeds = TUNING if options.tuning else UNSEEN, range(options.seeds)
    if options.quick:
        cases, seeds = cases[:2], range(1)
    header = ["data", "rows", "map", "rule", *SCHEDULES]
    print("Shortfall for auto, else gain (the worst), topographic error, epochs in all.\n")
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    for case in cases:
        records = pd.DataFrame([record for seed in seeds for record in measure(case, seed)])
        print("|", " | ".join(row(case, records)), "|", flush=True)


if __name__ == "__main__":
    main()
