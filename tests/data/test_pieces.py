import threading

import dask
import numpy as np

from dsom.data.pieces import Pieces, current_scheduler


def test_a_total_has_the_same_bytes_wherever_it_runs(client):
    rng = np.random.default_rng(0)
    values = list(rng.normal(size=(50, 20)) * 10.0 ** rng.integers(-8, 8, (50, 1)))
    schedulers = dask.get, dask.threaded.get, client.get
    totals = [Pieces.of(values, get).hold().total(np.negative) for get in schedulers]
    assert len({total.tobytes() for total in totals}) == 1
    np.testing.assert_allclose(totals[0], -np.sum(values, axis=0), rtol=1e-9)


def test_a_total_leaves_its_pieces_alone():
    values = [np.ones(2) for _ in range(9)]
    assert Pieces.of(values).total(lambda piece: piece).tolist() == [9, 9]
    assert all(value.tolist() == [1, 1] for value in values)


def test_pieces_are_summed_side_by_side_on_threads():
    both = threading.Barrier(2, timeout=30)
    with dask.config.set(num_workers=2):
        assert Pieces.of([1, 2], current_scheduler()).total(lambda x: x + 0 * both.wait()) == 3
