"""Cytometry's whole job, from FCS files to the table of populations, beside Python's FlowSOM.

Both read every cell, transform it, train 10 x 10 units on all cells, form 20 clusters, and write
counts, shares and medians by file. Each job is a process of its own, and FlowSOM's runs in its own
environment, so dsom is imported only where it is used.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from array import array
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.contenders import peak_memory
from benchmarks.floor import best_time, print_table
from benchmarks.workloads import cytometry

MARKERS = [f"CD{number}" for number in range(1, 21)]
FILES, CLUSTERS = 20, 20


def write_samples(folder, cells):
    """20 files, a few of them for FlowSOM, and ten links to each as a study ten times the size."""
    import flowio

    for name in "few", "study", "tenfold":
        (folder / name).mkdir()
    names = ["Time", "Event_length", *MARKERS]
    counts = 5 * np.sinh(cytometry(FILES * cells, len(MARKERS)))
    for i, sample in enumerate(np.split(counts, FILES)):
        events = np.column_stack([np.arange(cells), np.full(cells, 20), sample]).astype(np.float32)
        with open(path := folder / f"study/{i:02}.fcs", "wb") as file:
            flowio.create_fcs(file, array("f", events.tobytes()), names, names)
        for copy in range(10):
            (folder / f"tenfold/{copy}-{path.name}").hardlink_to(path)
        if i < FILES // 4:
            (folder / f"few/{path.name}").hardlink_to(path)


def with_flowsom(files, output):
    import anndata
    import flowsom

    samples = {file.name: flowsom.io.read_FCS(str(file))[:, MARKERS] for file in files}
    cells = anndata.concat(samples, label="file", index_unique="-")
    cells.X = np.arcsinh(cells.X / 5)
    cells = flowsom.FlowSOM(cells, n_clusters=CLUSTERS, seed=0).get_cell_data()
    groups = cells.to_df().groupby([cells.obs["file"], cells.obs["metaclustering"]], observed=True)
    counts = groups.size()
    shares = counts / counts.groupby("file", observed=True).transform("sum")
    groups.median().assign(count=counts, share=shares).to_csv(output)


def with_dsom(files, output):
    import dsom

    cells = dsom.Source([*map(str, files)], transform="arcsinh:5")
    som = dsom.SOM((10, 10), schedule="fit").fit(cells)
    found = dsom.measures.clusters(som, CLUSTERS)
    table = dsom.measures.unit_statistics(found, cells, by="file")
    table["share"] = table["count"] / table["count"].sum("cluster")
    table[["count", "share", "median"]].to_dataframe().to_csv(output)


def commands(samples):
    data, run = f"{samples}/*.fcs", f"{samples}.zarr"
    train = ["--transform", "arcsinh:5", "--shape", "10x10", "--schedule", "fit", "--store", run]
    tabulate = ["--by", "file", "--clusters", str(CLUSTERS), "--output", f"{samples}.csv"]
    return ["train", data, *train, "--overwrite"], ["tabulate", run, data, *tabulate, "--overwrite"]


def by_commands(samples, *options):
    """The seconds that both commands take, and the peak memory of each."""
    began = time.perf_counter()
    peaks = [apart(sys.executable, "command", *words, *options) for words in commands(samples)]
    return time.perf_counter() - began, *peaks


def job(name, *words):
    """What a process of its own does, and its figures."""
    if name == "command":
        from dsom.cli import program

        sys.argv[1:] = words
        if status := program():
            raise SystemExit(status)
        return peak_memory() / 1e6
    files = sorted(Path(words[0]).glob("*.fcs"))
    work = partial({"dsom": with_dsom, "flowsom": with_flowsom}[name], output=f"{words[0]}.csv")
    # One file's job, twice: the difference is the cost of importing and compiling.
    cold, warm = (best_time(partial(work, files[:1]), 1) for _ in range(2))
    seconds = best_time(partial(work, files), 3 if name == "dsom" else 1)
    # Fewer files are scaled up along the line from one file, which leaves fixed costs as they are.
    seconds += (FILES - len(files)) * (seconds - warm) / (len(files) - 1)
    return {"start": cold - warm, "seconds": seconds}


def apart(python, *args):
    command = [python, "-m", "benchmarks.cytometry", "--job", *map(str, args)]
    run = subprocess.run(command, capture_output=True, text=True)
    if run.returncode:
        raise SystemExit(run.stderr)
    return json.loads(run.stdout.splitlines()[-1])


def compare(folder, cells, args):
    """Print the times beside FlowSOM's, and return that of the two commands."""
    ours = apart(sys.executable, "dsom", folder / "study")["seconds"]
    typed = best_time(partial(by_commands, folder / "study"), 1 if args.quick else 3)
    rows = [["from Python, once loaded", ours], ["from the shell, with start-up", typed]]
    header = [f"{FILES} files of {cells:,} cells", "dsom, s"]
    if Path(args.flowsom).exists():
        theirs = apart(args.flowsom, "flowsom", folder / ("study" if args.whole else "few"))
        seconds = theirs["seconds"]
        header += ["FlowSOM, s" + ", scaled up from 5 files" * (not args.whole), "times faster"]
        for row, total in zip(rows, (seconds, seconds + theirs["start"]), strict=True):
            row += [total, total / row[1]]
    print_table(header, rows)
    return typed


def grow(folder, typed):
    from benchmarks.processes import Processes

    tenfold = best_time(partial(by_commands, folder / "tenfold"), 1)
    with Processes(folder) as cluster:
        cluster.start_scheduler()
        for _ in range(2):
            cluster.start_worker()
        # The first job has the workers load their kernels.
        _, small, large = (
            by_commands(folder / name, "--scheduler", cluster.address)
            for name in ("few", "study", "tenfold")
        )
    names = "two workers, s", "their client's peak in `train`, MB", "and in `tabulate`, MB"
    rows = [("threads, s", typed, tenfold), *zip(names, small, large, strict=True)]
    header = ["the two commands", f"{FILES} files", f"{10 * FILES} files", "ratio"]
    print_table(header, [[*row, row[2] / row[1]] for row in rows])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flowsom", default=".venv-flowsom/bin/python")
    parser.add_argument("--whole", action="store_true", help="give FlowSOM all 20 files")
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--job", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.job:
        print(json.dumps(job(*args.job)))
        return
    cells = 1_000 if args.quick else 100_000
    with tempfile.TemporaryDirectory() as name:
        write_samples(folder := Path(name), cells)
        typed = compare(folder, cells, args)
        print()
        grow(folder, typed)


if __name__ == "__main__":
    main()
