import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import LineCollection
from matplotlib.colors import to_hex
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist, squareform

import dsom
from dsom import measures, plot
from dsom.lattice import Lattice
from dsom.viz.canvas import ALARM
from dsom.viz.colours import palette
from dsom.viz.display import run_html


def drawn(axes):
    np.ravel(axes)[0].figure.draw_without_rendering()
    return axes


@pytest.mark.parametrize("name", sorted({*plot.__all__} - {"fields", "sweep", "values"}))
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
    assert drawn(plot.sammon(som)).has_data()
    assert drawn(plot.tree(som)).has_data()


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


@pytest.mark.parametrize("name", ["u_matrix", "hits", "components"])
def test_matplotlibs_keywords_reach_the_cells(name, run):
    axes = getattr(plot, name)(run, cmap="magma", vmin=1, vmax=2, ec="red", alpha=0.5)
    (cells,) = np.ravel(drawn(axes))[0].collections
    assert (cells.get_cmap().name, cells.get_clim(), cells.get_alpha()) == ("magma", (1, 2), 0.5)
    assert to_hex(cells.get_edgecolor()[0]) == "#ff0000"


def test_a_norm_sets_the_scale(run):
    (cells,) = drawn(plot.values(run, np.arange(1, 13), norm="log")).collections
    assert cells.norm(12**0.5) == pytest.approx(0.5)


@pytest.mark.parametrize("n_wild", [0, 1, 15])
def test_wild_units_are_clipped_and_the_key_says_so(n_wild):
    numbers = np.r_[np.linspace(20, 28, 100 - n_wild), np.full(n_wild, 99)]
    map = dsom.Map.from_weights(numbers.reshape(10, 10, 1))
    for ax in plot.values(map, numbers), plot.components(map)[0]:
        (cells,) = ax.collections
        assert cells.get_clim() == (20, 28)
        assert cells.colorbar.extend == ("max" if n_wild else "neither")


def test_a_far_row_does_not_shrink_the_lattice_to_a_blot():
    X = np.r_[np.random.default_rng(0).random((99, 3)), [[1e4, 0, 0]]]
    ax = drawn(plot.lattice(dsom.Map.from_weights(X[:12].reshape(3, 4, 3)), X))
    assert np.ptp(ax.get_xlim()) < 3
    assert "far outliers" in ax.get_title()


def test_a_rare_category_is_named_and_not_clipped():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"x": rng.random(600), "kind": rng.choice(["a", "b"], 600, p=[0.95, 0.05])}
    )
    som = dsom.SOM((8, 8), schedule=dsom.Cooling(6)).fit(dsom.Source(table, categorical=["kind"]))
    (ax,) = plot.components(som, "kind=b")
    assert ax.get_title() == "kind=b"
    assert ax.collections[0].norm.vmax == som.map_.weights[..., 2].max()


def test_clusters_that_were_found_are_drawn_as_they_are(run):
    found = measures.clusters(run, n_clusters=3)
    assert [int(text.get_text()) for text in plot.clusters(found).texts] == [*found.labels.flat]
    (cells,) = plot.values(found, [5, 7, 9]).collections
    assert_allclose(cells.get_array(), 5 + 2 * found.labels.ravel())


def test_sammon_marks_the_edges_that_cross():
    twisted = dsom.Map.from_weights([[[0, 0], [3, 1]], [[0, 1], [3, 0]]])
    whole, _, crossed = plot.sammon(twisted).collections
    assert to_hex(crossed.get_color()[0]) == ALARM
    assert_allclose(crossed.get_segments(), measures.sammon(twisted))  # which are its two rows
    assert len(whole.get_segments()) == 2


def test_k_means_is_drawn_with_no_lattice_and_no_range():
    kmeans = dsom.KMeans(5, n_init=1).fit(np.random.default_rng(0).random((60, 3)))
    for ax in plot.lattice(kmeans), plot.sammon(kmeans):
        assert not any(each.get_segments() for each in ax.findobj(LineCollection))
    assert "neighbourhood range" not in [ax.get_title() for ax in plot.history(kmeans)]


def test_stars_show_each_feature_between_its_extremes_and_grow_with_hits(run):
    ax = drawn(plot.tree(measures.clusters(run, n_clusters=3)))
    background, edges, discs, wedges = ax.collections[:4]
    places, radii = discs.get_offsets(), discs.get_widths() / 2
    assert_allclose(edges.get_segments(), places[measures.spanning_tree(run).edges])
    lengths = [np.linalg.norm(path.vertices[1] - path.vertices[0]) for path in wedges.get_paths()]
    weights = run.map.weights.reshape(12, 3)
    expected = (weights - weights.min(axis=0)) / np.ptp(weights, axis=0)
    assert_allclose(np.reshape(lengths, (12, 3)) / radii[:, None], expected, atol=1e-9)
    assert np.corrcoef(radii, np.sqrt(run.map.hits.ravel()))[0, 1] == pytest.approx(1)
    assert (pdist(places) >= squareform(radii + radii[:, None], checks=False)).all()
    assert len(np.unique(background.get_facecolor(), axis=0)) == 3
    assert r"cost \$\oops\$" in [text.get_text() for text in ax.texts]


def test_the_tree_says_which_features_it_left_out():
    map = dsom.Map.from_weights(np.random.default_rng(0).random((3, 3, 20)) * np.arange(1, 21) ** 3)
    texts = [text.get_text() for text in drawn(plot.tree(map)).texts]
    assert "column 19" in texts
    assert "column 0" not in texts
    assert any("16 of 20 features" in text for text in texts)


def test_a_sweep_has_a_line_through_the_shapes_of_each_setting():
    table = pd.DataFrame(
        {
            "rule": ["som", "kmer", "som", "kmeans"],
            "shape": [(10, 10), (2, 3), "2x3", None],
            "quantization_error": [1.0, 4.0, 3.0, 2.0],
            "topographic_error": [0.3, 0.2, 0.1, np.nan],
        }
    )
    ax = drawn(plot.sweep(table))
    lines = {line.get_label(): line.get_xydata().tolist() for line in ax.lines}
    assert lines == {"rule=kmer": [[4, 0.2]], "rule=som": [[3, 0.1], [1, 0.3]]}
    assert [text.get_text() for text in ax.texts] == ["2 x 3", "2 x 3", "10 x 10"]
    with pytest.raises(dsom.DsomError, match="topographic_error"):
        plot.sweep(table[["shape"]])


def test_notebook_displays_show_the_map_and_keep_text_as_text(run):
    assert "3 x 4 hex" in run.map._repr_html_()
    html = run_html(run)
    assert "<svg" in html
    assert "finished" in html
    assert "&lt;u&gt;run.zarr" in html


def test_long_labels_keep_the_part_that_differs():
    cells, folder = "CD4+ T cells, effector memory, ", "/data/cytometry/2026/panel-one/"
    names = [cells + "activated", cells + "resting"]
    names += [
        f"{folder}{who}/stimulated-for-six-hours/tube-{i}.fcs" for who in "ab" for i in (1, 2)
    ]
    map = dsom.Map.from_weights(np.arange(12.0).reshape(2, 3, 2))
    labels = plot.labels(map, map.weights.reshape(6, 2), np.array(names))
    for ax in labels, plot.tree(map, background=np.array(names)):
        texts = {text.get_text().split(": ")[-1] for text in (ax.get_legend() or ax).texts}
        assert len(texts) == 6
        assert {"CD4+ T c…activated", "CD4+ T c…resting"} <= texts
        assert max(len(text) for text in texts) <= 26


def test_k_means_has_no_folds_to_show():
    kmeans = dsom.KMeans(20, n_init=1).fit(np.random.default_rng(0).random((200, 1)))
    assert not measures.folds(kmeans).any()
    assert np.isnan(measures.evaluate(kmeans, names="folded_share")["folded_share"])
    assert "no lattice" in measures.describe_folds(kmeans)
    assert "no lattice" in plot.folds(kmeans).get_title()


@pytest.mark.parametrize(
    ("day", "text"),
    [
        (np.datetime64("2020-03-01", "ns"), "2020-03-01"),
        (np.datetime64("2020-03-01T06:30", "ns"), "2020-03-01 06:30:00"),
        (np.timedelta64(2, "D").astype("m8[ns]"), "2 days"),
    ],
)
def test_a_time_in_a_title_is_readable(day, text):
    map = dsom.Map.from_weights([[[0], [1]]])
    counts = measures.unit_counts(
        map, pd.DataFrame({"x": [0, 1]}), pd.Series([day] * 2, name="day")
    )
    assert plot.values(map, counts.isel(day=0)).get_title().endswith(f" {text}")


@pytest.mark.parametrize("count", [21, 40, 60])
def test_many_categories_get_colours_that_differ(count):
    assert pdist(palette(count)).min() >= pdist(palette(20)).min() * 0.9
