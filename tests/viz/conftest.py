import matplotlib
import numpy as np
import pandas as pd
import pytest

import dsom

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    import matplotlib.pyplot

    matplotlib.pyplot.close("all")


@pytest.fixture(scope="session")
def table():
    """Names and labels that would be markup, script or mathematics if they did not stay text."""
    names = ["</script><script>window.ran=1</script>", r"cost $\oops$", "<b>größe</b>"]
    table = pd.DataFrame(np.random.default_rng(0).random((400, 3)) * [1, 1e4, 1e-3], columns=names)
    table["<i>kind"] = np.where(table[names[0]] > 0.5, "<img src=x onerror=window.ran=1>", "=1+1")
    return table


@pytest.fixture(scope="session")
def run(table, tmp_path_factory):
    store = tmp_path_factory.mktemp("viz") / "<u>run.zarr"
    dsom.KMER((3, 4), lattice="hex", store=store).fit(dsom.Source(table, label="<i>kind"))
    return dsom.open_run(store)
