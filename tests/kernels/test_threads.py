"""Work is shared among threads, and no result shows how."""

import threading
import time

import dask
import numpy as np
import pytest
from scipy.sparse import random_array

import dsom
from dsom.kernels import threads
from dsom.kernels.threads import Crew, portions, share

RNG = np.random.default_rng(0)
NARROW = np.sin(RNG.normal(size=(9000, 2)) @ RNG.normal(size=(2, 9)))
WIDE = RNG.normal(size=(5000, 20)) @ RNG.normal(size=(20, 200)) + RNG.normal(size=(5000, 200))
GAPPY = np.where(RNG.random(NARROW.shape) < 0.1, np.nan, NARROW)
JOBS = {
    "boxes": (dsom.SOM((22, 22)), NARROW),
    "gaps": (dsom.SOM((22, 22), schedule=dsom.Cooling(3)), GAPPY),
    "reduced": (dsom.SOM((18, 18)), WIDE),
    "fit": (dsom.SOM((18, 18), schedule="fit"), WIDE),
    "plain": (dsom.SOM((4, 5)), WIDE),
    "sparse": (dsom.SOM((8, 8)), random_array((900, 400), density=0.03, rng=0).tocsr()),
    "k-means": (dsom.KMeans(300), WIDE),
}


@pytest.mark.parametrize("job", JOBS)
def test_a_job_has_the_same_bytes_on_any_number_of_threads(job, monkeypatch):
    monkeypatch.setattr(threads, "PIECE_COST", 2**16)  # so that all work is cut into many pieces
    (estimator, X), results = JOBS[job], set()
    for count in 1, 2, 7:
        with dask.config.set(num_workers=count):
            trained = estimator.fit(X).map_
            found = trained.weights, trained.hits, *trained.nearest(X, 2), *trained.nearest(X, 4)
        results.add((*(each.tobytes() for each in found), *trained.figures.values()))
    assert len(results) == 1


def test_work_within_work_gets_the_threads_that_are_idle():
    all_four = threading.Barrier(4, timeout=30)
    found = Crew(4).share(lambda _: share(lambda _: all_four.wait(), range(2)), range(2))
    assert sorted(np.ravel(found)) == [0, 1, 2, 3]


def test_work_within_work_overruns_no_cores():
    busy, most = set(), []

    def work(value):
        busy.add(threading.get_ident())
        time.sleep(0.001)
        most.append(len(busy))
        busy.remove(threading.get_ident())
        return value

    assert Crew(3).share(lambda n: sum(share(work, range(n))), [5, 9, 2, 7]) == [10, 36, 1, 21]
    assert max(most) <= 3


def test_an_error_is_raised_and_costs_no_seat():
    crew, both = Crew(2), threading.Barrier(2, timeout=30)
    for _ in range(20):
        with pytest.raises(ZeroDivisionError):
            crew.share(lambda value: 1 / value, [1, 0, 0, 1])
    assert sorted(crew.share(lambda _: both.wait(), range(2))) == [0, 1]


@pytest.mark.parametrize("length", [0, 1, 63, 1000])
def test_portions_cover_everything_once(length):
    with Crew(5).at_hand():
        cut = portions(length, threads.PIECE_COST, 64)
    assert [i for run in cut for i in range(length)[run]] == [*range(length)]
