"""dsom tabulate."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from typing import TYPE_CHECKING

from dsom.cli.cluster import cluster, cluster_options
from dsom.cli.predict import later_input_options
from dsom.cli.reading import read_map, read_summary
from dsom.cli.source_options import source_from
from dsom.cli.summary import note
from dsom.io.source import without_credentials
from dsom.viz.progress import progress_display

if TYPE_CHECKING:
    import pandas as pd

    from dsom.analysis.bins import Bins
    from dsom.analysis.carrying import Carrying


def tabulate_options(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("data", nargs="+", metavar="DATA")
    parser.add_argument("--output", required=True, help="A .csv, .parquet, .zarr or .nc file.")
    parser.add_argument("--overwrite", action="store_true")
    by = 'Columns or coordinates to group by. "file" is each row\'s source file.'
    parser.add_argument("--by", nargs="+", action="extend", default=[], help=by)
    clusters = "Tabulate this many clusters of units, in place of the units."
    parser.add_argument("--clusters", metavar="N", type=int, help=clusters)
    cluster_options(parser)
    later_input_options(parser)


def tabulate(args: Namespace) -> None:
    from dsom.analysis.bins import Bins
    from dsom.analysis.carrying import carrying
    from dsom.analysis.clusters import clusters
    from dsom.analysis.weighting import weighting
    from dsom.io.writers import check_output, write_table
    from dsom.training.cluster import check_data_is_shared, explaining_failures

    trained = read_map(args)
    grouped = args.clusters is not None
    bins = Bins.of(clusters(trained, n_clusters=args.clusters) if grouped else trained)
    with cluster(args) as client, explaining_failures(), progress_display():
        source = source_from(args.data, vars(args))
        weighted = weighting(trained, read_summary(args), source)
        opened = carrying(trained, source, [*dict.fromkeys(args.by)], weighted.column)
        rows = replace(opened.rows, samples=None)  # the table's rows are not the input's
        check_output(args.output, rows=rows, overwrite=args.overwrite)
        if client:
            check_data_is_shared(client, rows.paths)
        table = _table(bins, opened)
    write_table([table], args.output, rows=rows, overwrite=args.overwrite)
    if weighted.note:
        note(weighted.note)
    print(without_credentials(args.output))


def _table(bins: "Bins", opened: "Carrying") -> "pd.DataFrame":
    """A line for each group and bin, empty ones too. Shares sum to 1 in a group with rows."""
    import pandas as pd

    from dsom.analysis.bins import unused
    from dsom.analysis.tabulation import feature_names, features_of, own_features, tabulation

    layout, by = bins.map.layout, opened.names
    counts, figures = tabulation(bins, opened, by, own_features, features_of(layout))
    lines = counts.to_series().index.to_frame(index=False)
    columns = {} if bins.clusters else {"unit": lines["row"] * bins.shape[1] + lines["col"]}
    columns |= {dim: lines.pop(dim) for dim in bins.dims}
    columns["count"] = counts.values.ravel()
    columns["share"] = (counts / counts.sum(bins.dims)).fillna(0).values.ravel()
    figure = "median" if "median" in figures else "mean"  # which is all that sparse input has
    typical = figures[figure].values.reshape(len(lines), layout.n_features)
    for name, values in zip(feature_names(layout), typical.T, strict=True):
        columns[f"{figure}_{name}"] = values
    groups = {unused(str(name), columns): lines[name] for name in lines}
    return pd.DataFrame(groups | columns)
