"""Kill a detached job's processes at random, and check that nothing committed is lost."""

import random
import sys
import tempfile
import time
from collections import Counter

import numpy as np
from distributed import Client

import dsom
from benchmarks.floor import print_table
from benchmarks.processes import Processes, holder, until
from benchmarks.workloads import catalogue


def committed(run):
    """The epochs in the newest checkpoint that reads back sound."""
    return run.history.attrs.get("epochs_in_all", 0)


def await_checkpoint(run):
    last = run.summary["checkpoint"]
    until(lambda: run.summary["checkpoint"] != last or run.status == "finished" or time.sleep(0.1))


def strike(cluster, run, victim):
    """Kill one process and replace it. False if the run ended first."""
    pid = until(lambda: holder(run.store) or run.status == "finished")
    if pid is True:
        return False
    if victim == "scheduler":
        for process in (cluster.scheduler, *cluster.workers):
            cluster.kill(process)
        cluster.start_scheduler()
        with Client(cluster.address):
            run.resume()
    else:
        drives = victim == "driver's worker"
        cluster.kill(next(w for w in cluster.workers if (w.pid == pid) == drives))
    while len(cluster.workers) < 2:
        cluster.start_worker()
    return True


def main(kills):
    rng, struck, runs = random.Random(0), Counter(), 0
    with tempfile.TemporaryDirectory() as folder, Processes(folder) as cluster:
        np.save(data := f"{folder}/data.npy", catalogue(40_000, 32))
        cluster.start_scheduler()
        cluster.start_worker()
        cluster.start_worker()
        while struck.total() < kills:
            kind = (dsom.SOM, dsom.KMER)[runs % 2]
            estimator = kind((6, 6), random_state=runs, checkpoint_every=0)
            with Client(cluster.address):
                run = dsom.submit(estimator, data, f"{folder}/{runs}.zarr")
            while struck.total() < kills:
                if rng.random() < 0.9:  # Otherwise it is struck while it starts up again.
                    await_checkpoint(run)
                time.sleep(rng.uniform(0, 0.5))
                (victim,) = rng.choices(["driver's worker", "other worker", "scheduler"], [5, 4, 1])
                before = committed(run)
                if not strike(cluster, run, victim):
                    break
                struck[victim] += 1
                assert committed(run) >= before, f"a checkpoint was lost with the {victim}"
                print(f"{struck.total()}: {victim}, run {runs}, epoch {before}", file=sys.stderr)
            weights = run.wait().map.weights
            assert weights.tobytes() == estimator.fit(data).weights_.tobytes(), "the maps differ"
            runs += 1
    print_table(["killed", "times"], struck.items())
    print(
        f"\nNo committed checkpoint was lost, and all {runs} runs ended in an unbroken run's bytes."
    )


if __name__ == "__main__":
    main(4 if "--quick" in sys.argv else 100)
