import glob
import re
import shlex
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import dsom
from dsom import spec
from dsom.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Runs a page's Python, `dsom` commands and job files in order, among the files they name."""
    plt.switch_backend("agg")
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    X = np.random.default_rng(0).random((240, 4))
    table = pd.DataFrame(X, columns=["area", "mass", "time", "redshift"]).assign(type="a")
    for folder in "cells", "galaxies", "more":
        Path(folder).mkdir()
        table.assign(id=range(240)).to_parquet(f"{folder}/0.parquet")
    for name in "cells", "held-out":
        table.to_parquet(f"{name}.parquet")
    table.to_csv("tonight.csv", index=False)

    def run(page):
        names, steps = {"dsom": dsom, "X": X}, 0
        for kind, code in re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
            commands = re.findall(r"^dsom (.*)", code, re.MULTILINE)
            if kind == "python":
                exec(code, names)
            elif kind == "toml":
                Path("job.toml").write_text(code + "epochs = 2")
                commands = ["train --config job.toml --store job.zarr"]
            for command in commands:
                words = shlex.split(command, comments=True)
                expanded = [name for word in words for name in sorted(glob.glob(word)) or [word]]
                assert main(expanded) == 0
            steps += len(commands) + (kind == "python")
        return steps

    yield run
    plt.close("all")


@pytest.mark.parametrize(
    "page",
    [
        "../README",
        "tutorial",
        "migrating",
        "cli",
        "data",
        "rules",
        "plots",
        "supervised",
        "continuing",
        "clustering",
        "outliers",
    ],
)
def test_examples_run_in_order(follow, page):
    assert follow(f"docs/{page}.md") > 0


@pytest.mark.parametrize("page", ["inspect", "store", "saved-maps"])
def test_examples_that_read_a_run_do(follow, page):
    dsom.SOM((6, 6), schedule=dsom.Cooling(5), store="run.zarr").fit("cells.parquet")
    assert follow(f"docs/{page}.md") > 0


def test_every_option_that_is_mentioned_exists(capsys):
    for command in (
        "train",
        "submit",
        "sweep",
        "wait",
        "resume",
        "inspect",
        "predict",
        "report",
        "tabulate",
        "export",
    ):
        with pytest.raises(SystemExit):
            main([command, "--help"])
    option = r"(?<![\w-])--[a-z][a-z-]+"
    known = set(re.findall(option, capsys.readouterr().out))
    text = "\n".join(page.read_text() for page in PAGES)
    ours = [(ROOT / "docs/cli.md").read_text(), *re.findall(r"\bdsom [a-z]+ [^`\n]*", text)]
    assert set(re.findall(option, " ".join(ours))) - known == set()


def test_the_limits_are_those_in_the_code():
    page = (ROOT / "docs/guarantees.md").read_text()
    for limit in spec.MAX_UNITS, spec.MAX_FEATURES, spec.MAX_EPOCHS, spec.MAX_COMBINATIONS:
        assert f"| {limit:,} |" in page


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_api_page_has_every_parameter_and_public_name():
    page = (ROOT / "docs/api.md").read_text()
    parameters = {
        name for kind in (dsom.SOM, dsom.KMER, dsom.KMeans) for name in kind().get_params()
    }
    assert [name for name in parameters if f"| `{name}` |" not in page] == []
    assert [name for name in dsom.__all__ if name not in page] == []
