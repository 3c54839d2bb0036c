import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from dsom.lattice import Lattice
from tests import references
from tests.rules.test_som import lattices


@given(lattices, st.sampled_from([0, 0.05, 0.5, 1, 3**0.5, 2, 50]))
def test_every_form_of_the_neighbourhood_agrees_with_the_whole_table(grid, sigma):
    lattice, kind = Lattice(*grid["shape"], grid["lattice"], grid["toroidal"]), grid["neighborhood"]
    table, unit = references.neighborhood(sigma=sigma, **grid), np.arange(lattice.size)
    assert_allclose(lattice.pull(unit[:, None], unit, sigma, kind), table, atol=1e-12)
    assert_allclose(lattice.smooth(np.eye(lattice.size), sigma, kind), table, atol=1e-12)
    (r, c), (i, j) = np.divmod(unit[:, None], lattice.cols), np.divmod(unit, lattice.cols)
    offsets = r % 2, i - r + lattice.rows - 1, j - c + lattice.cols - 1
    assert_allclose(lattice.stencil(sigma, kind)[offsets], table, atol=1e-12)


def test_a_long_chain_is_smoothed_in_bands_with_no_seams():
    values = np.random.default_rng(0).random((1100, 2))
    expected = references.neighborhood((1, 1100), 40.0) @ values
    assert_allclose(Lattice(1, 1100).smooth(values, 40.0, "gaussian"), expected)


@pytest.mark.parametrize("toroidal", [False, True])
def test_inner_hex_units_have_six_neighbours_on_odd_and_even_rows(toroidal):
    lattice = Lattice(6 if toroidal else 5, 6, "hex", toroidal)
    unit = np.arange(lattice.size)
    neighbours = np.isclose(lattice.distance(unit[:, None], unit), 1).sum(1).reshape(lattice.shape)
    assert ((neighbours if toroidal else neighbours[1:-1, 1:-1]) == 6).all()


@pytest.mark.parametrize("sigma", [0.5, 40, 900])
@pytest.mark.parametrize("lattice", [Lattice(2, 1030, "hex", True), Lattice(1100, 2)], ids=repr)
def test_either_long_side_is_smoothed_as_by_the_whole_table(lattice, sigma):
    units = np.arange(lattice.size)
    values = np.random.default_rng(0).random((lattice.size, 3))
    table = lattice.pull(units[:, None], units, sigma, "gaussian")
    np.testing.assert_allclose(lattice.smooth(values, sigma, "gaussian"), table @ values)
