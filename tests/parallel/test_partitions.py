import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dsom.kernels.threads import Crew
from dsom.parallel.cluster import Cluster
from dsom.parallel.local import Local, Threads
from dsom.parallel.pairwise import PairwiseSum
from dsom.parallel.partitions import Partitions


def test_a_total_has_the_same_bytes_wherever_it_runs(client):
    n, rng = 51, np.random.default_rng(0)
    values = list(rng.normal(size=(n, 20)) * 10.0 ** rng.integers(-8, 8, (n, 1)))
    schedulers = Local(dask.get), Local(dask.threaded.get), Threads(Crew(3)), Cluster(client)
    totals = [Partitions.of(values, get).persist().map_reduce(np.negative) for get in schedulers]
    totals.append(Partitions.of(values, Cluster(client)).map_reduce(np.negative))
    assert len({total.tobytes() for total in totals}) == 1
    np.testing.assert_allclose(totals[0], -np.sum(values, axis=0), rtol=1e-9)


def test_a_total_leaves_its_partitions_alone():
    values = [np.ones(2) for _ in range(9)]
    assert Partitions.of(values).map_reduce(lambda piece: piece).tolist() == [9, 9]
    assert all(value.tolist() == [1, 1] for value in values)


def test_partitions_are_summed_side_by_side_on_threads():
    both = threading.Barrier(2, timeout=30)
    with dask.config.set(num_workers=2):
        assert Partitions.of([1, 2]).map_reduce(lambda x: x + 0 * both.wait()) == 3


def test_callers_side_by_side_use_no_more_cores_than_they_were_given():
    threads, busy, most = Threads(Crew(2)), set(), []

    def work(value):
        busy.add(threading.get_ident())
        time.sleep(0.002)
        most.append(len(busy))
        busy.remove(threading.get_ident())
        return -value

    with ThreadPoolExecutor(4) as callers:
        results = list(callers.map(lambda _: threads.map(work, range(5)), range(4)))
    assert results == [[0, -1, -2, -3, -4]] * 4
    assert max(most) <= 2


class Term(str):
    def __add__(self, other):
        return Term(f"({self} {other})")


@given(st.integers(1, 70).flatmap(lambda n: st.permutations(range(n))), st.integers(1, 5))
def test_terms_make_one_tree_in_any_order_and_any_groups(order, n_groups):
    groups = [PairwiseSum() for _ in range(n_groups)]
    for place, number in enumerate(order):
        groups[place % n_groups].put(number, Term(number))
    level = [Term(number) for number in range(len(order))]
    while len(level) > 1:
        pairs = [level[i : i + 2] for i in range(0, len(level), 2)]
        level = [pair[0] + pair[1] if pair[1:] else pair[0] for pair in pairs]
    assert PairwiseSum.join(*groups).total() == level[0]


def test_a_task_on_the_shared_threads_can_use_partitions_itself():
    def inner(n):
        return sum(Partitions.of(range(n)).map("inner", abs).compute())

    with dask.config.set(num_workers=1):
        assert Partitions.of([3, 4]).map("outer", inner).compute() == [3, 6]
