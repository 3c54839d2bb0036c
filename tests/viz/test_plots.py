import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from matplotlib.colors import to_hex
from numpy.testing import assert_allclose

import dsom
from dsom import measures, plot
from dsom.lattice import Lattice
from dsom.viz.canvas import ALARM
from dsom.viz.display import run_html


def drawn(axes):
    np.ravel(axes)[0].figure.draw_without_rendering()
    return axes


@pytest.mark.parametrize("name", sorted({*plot.__all__} - {"fields", "values"}))
def test_each_plot_draws_a_run_in_the_figure_given(name, run, table):
    figure, ax = plt.subplots()
    data = [table] if name in ("labels", "hits", "lattice", "receptive_fields") else []
    axes = np.ravel(drawn(getattr(plot, name)(run, *data, ax=ax)))
    assert list(axes) == figure.axes
    assert all(each.has_data() for each in axes)


def test_hex_cells_are_regular_hexagons_coloured_by_their_units(run):
    ax = drawn(plot.u_matrix(run))
    (cells,) = ax.collections
    assert_allclose(cells.get_array(), measures.u_matrix(run).ravel())
    corners = np.array([path.vertices[:6] for path in cells.get_paths()])
    assert_allclose(corners.mean(axis=1), run.map.lattice.positions, atol=1e-12)
    on_screen = ax.transData.transform(corners[5])
    spokes = np.linalg.norm(on_screen - on_screen.mean(axis=0), axis=1)
    assert_allclose(spokes, spokes[0])


@pytest.mark.parametrize("shape", [(1, 1), (1, 30), (30, 1)])
def test_degenerate_maps_are_drawn(shape):
    X = np.random.default_rng(0).random((50, 1))
    som = dsom.SOM(shape, schedule=dsom.Cooling(2)).fit(X)
    for axes in plot.hits(som), plot.clusters(som), plot.lattice(som, X), plot.components(som)[0]:
        assert drawn(axes).has_data()


def test_planes_carry_the_names_as_text(run, table):
    (ax,) = drawn(plot.components(run, table.columns[1]))
    assert ax.get_title() == r"cost \$\oops\$"
    assert_allclose(ax.collections[0].get_array(), run.map.weights[..., 1].ravel())
    with pytest.raises(dsom.DsomError, match="no feature 'absent'"):
        plot.components(run, "absent")


def test_a_fold_is_red_where_it_is():
    weights = Lattice(4, 8).positions.reshape(4, 8, 2).copy()
    weights[:, 5:, 1] *= -1
    (cells,) = plot.folds(dsom.Map.from_weights(weights)).collections
    red = np.reshape([to_hex(colour) == ALARM for colour in cells.get_facecolor()], (4, 8))
    assert np.flatnonzero(red.any(axis=0)).tolist() == [4, 5]


def test_monitoring_marks_the_range_at_which_the_map_stopped(run):
    (stop,) = [line for line in plot.monitoring(run).lines if line.get_label().startswith("stop")]
    assert stop.get_xdata()[0] == pytest.approx(run.map.sigma)


def test_fields_are_drawn_on_their_coordinates_with_their_units():
    coords = {"time": range(30), "level": [1, 2], "lon": [0, 10, 20], "lat": [50, 40]}
    values = np.random.default_rng(0).random((30, 2, 3, 2))
    data = xr.DataArray(values, coords, name="t", attrs={"units": "K"})
    som = dsom.SOM((2, 3), schedule=dsom.Cooling(2)).fit(data)
    axes = drawn(plot.fields(som, sel={"level": 2}))
    expected = som.map_.to_xarray()["weights"].sel(row=1, col=2, level=2, lat=[40, 50]).T
    assert_allclose(axes[1, 2].collections[0].get_array(), expected)
    assert (axes[1, 0].get_xlabel(), axes[0, 0].figure.axes[-1].get_ylabel()) == ("lon", "t [K]")
    assert len(plot.fields(som, sel={"level": 2, "lat": 40})[0, 0].lines) == 1
    with pytest.raises(dsom.DsomError, match="sel="):
        plot.fields(som)


def test_a_curves_units_stay_text():
    data = xr.DataArray(np.random.default_rng(0).random((30, 4)), name="cost", attrs={"units": "$"})
    som = dsom.SOM((1, 2), schedule=dsom.Cooling(2)).fit(data)
    assert drawn(plot.fields(som))[0, 0].get_ylabel() == r"cost [\$]"


def test_notebook_displays_show_the_map_and_keep_text_as_text(run):
    assert "3 x 4 hex" in run.map._repr_html_()
    html = run_html(run)
    assert "<svg" in html
    assert "finished" in html
    assert "&lt;u&gt;run.zarr" in html
