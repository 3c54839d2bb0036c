"""dsom predict."""

from argparse import ArgumentParser, Namespace
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dsom.cli.cluster import cluster, cluster_options
from dsom.cli.reading import map_options, read_map
from dsom.cli.source_options import source_from, source_options
from dsom.cli.summary import note
from dsom.io.source import without_credentials
from dsom.viz.progress import progress_display

if TYPE_CHECKING:
    import pandas as pd

    from dsom.io.rows import Block
    from dsom.map import Map


def predict_options(parser: ArgumentParser) -> None:
    map_options(parser)
    parser.add_argument("data", nargs="+", metavar="DATA")
    parser.add_argument("--output", required=True, help="A .parquet, .csv, .zarr or .nc file.")
    parser.add_argument("--overwrite", action="store_true")
    carry = 'Columns to copy, beside labels and ids. "file" is each row\'s source file.'
    parser.add_argument("--carry", nargs="+", action="extend", default=[], help=carry)
    add = parser.add_argument_group("more columns").add_argument
    add("--clusters", type=int, metavar="N", help="`cluster`: the unit's, of N clusters of units.")
    add("--outliers", action="store_true", help="`outlier`: whether it is unusually far away.")
    add("--embed", action="store_true", help="`embed_row`, `embed_col`: a continuous position.")
    add("--nearest", type=int, default=1, metavar="K", help="`unit_2`, `distance_2`, up to K.")
    cluster_options(parser)
    later_input_options(parser)


def later_input_options(parser: ArgumentParser) -> None:
    """How to read input that differs from the training data. The map fixes the features."""
    text = ["header", "separator", "decimal", "skip_rows"]
    source_options(parser, ["variable", "missing", "transform", "compensate", "errors", *text])


def predict(args: Namespace) -> None:
    from dsom.io.readers import open_rows
    from dsom.io.writers import write_table
    from dsom.preprocessing.apply import as_tasks, placing_infinity
    from dsom.training.cluster import check_data_is_shared, explaining_failures

    trained = read_map(args)
    columns = _Columns.asked_for(args, trained)
    source = source_from(args.data, vars(args))
    passthrough = open_rows(source, layout=trained.layout).passthrough
    rows = open_rows(source, layout=trained.layout, carry=[*passthrough, *args.carry])
    with cluster(args) as client, explaining_failures(), progress_display():
        if client:
            check_data_is_shared(client, rows.paths)
        frames = as_tasks(rows, columns.of)
        with placing_infinity(rows):
            write_table(frames, args.output, rows=rows, overwrite=args.overwrite)
    print(without_credentials(args.output))


@dataclass(frozen=True)
class _Columns:
    """What is written for each row."""

    map: "Map"
    nearest: int
    clusters: np.ndarray | None  # each unit's
    outliers: bool
    embed: bool
    predicted: dict[str, np.ndarray]  # a supervised map's columns, by winner

    @classmethod
    def asked_for(cls, args: Namespace, trained: "Map") -> "_Columns":
        """What the map cannot give is refused here, before any data is read."""
        trained.check_rank(args.nearest)
        if args.embed:
            trained.require_lattice()
        if args.outliers:
            trained.require_outlier_limits()
        labels = None
        if args.clusters is not None:
            from dsom.analysis.clusters import clusters

            labels = clusters(trained, n_clusters=args.clusters).labels.ravel()
        predicted = {}
        if trained.targets is not None:
            predicted = trained.predictions.columns(trained.target_names, trained.class_column)
        elif trained.target_names:
            note(
                "This is a checkpoint. A supervised run predicts its targets once it has finished."
            )
        return cls(trained, args.nearest, labels, args.outliers, args.embed, predicted)

    def of(self, block: "Block") -> "pd.DataFrame":
        import pandas as pd

        from dsom.embedding import positions

        units, distances = self.map.searcher.nearest(block, self.nearest)
        unit, distance = units[:, 0], distances[:, 0]
        row, col = (np.where(unit < 0, -1, part) for part in np.divmod(unit, self.map.shape[1]))
        columns: dict[str, Any] = {"unit": unit, "row": row, "col": col, "distance": distance}
        columns |= {name: of_unit[unit] for name, of_unit in self.predicted.items()}
        if self.clusters is not None:
            columns["cluster"] = np.where(unit < 0, -1, self.clusters[unit])
        if self.outliers:
            columns["outlier"] = self.map.is_outlier(block)
        if self.embed:
            placed = positions(self.map.searcher, self.map.lattice, block)
            columns["embed_row"], columns["embed_col"] = placed.T
        for i in range(1, self.nearest):
            columns |= {f"unit_{i + 1}": units[:, i], f"distance_{i + 1}": distances[:, i]}
        for name, values in () if block.extras is None else block.extras.items():
            while name in columns:
                name = f"input_{name}"
            columns[name] = values
        return pd.DataFrame(columns)
