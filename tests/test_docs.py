import re
import shlex
import subprocess
import sys
from pathlib import Path

import matplotlib
import pytest

import dsom

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md", "docs/migrating.md"])
def test_examples_run_in_order(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        if language == "python":
            exec(code, names)
        for command in re.findall(r"^dsom .*", code, re.MULTILINE):
            subprocess.run([sys.executable, "-m", *shlex.split(command)], check=True)
    assert names["som"].map_.hits.sum() > 0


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
