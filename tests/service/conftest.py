import numpy as np
import pytest
from distributed import Client

from benchmarks.processes import Processes


@pytest.fixture
def data(tmp_path):
    """A file of two blocks."""
    np.save(path := tmp_path / "data.npy", np.random.default_rng(0).random((20_000, 56), "f4"))
    return path


@pytest.fixture
def cluster(tmp_path):
    with Processes(tmp_path) as cluster:
        cluster.start_scheduler()
        yield cluster


@pytest.fixture
def one_thread():
    """The smallest cluster: one worker with one thread, in this process."""
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=1, threads_per_worker=1, processes=False, **loopback) as client:
        yield client
