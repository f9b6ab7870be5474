"""Every code sample runs, as do the notebooks and the benchmarks."""

import inspect
import re
import shlex

import pytest

import ac_jax as ac
from tests.helpers import ROOT, run_python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.slow
@pages
def test_samples_run(page, tmp_path):
    for text in blocks(page, "toml"):
        (tmp_path / text.split()[1]).write_text(text)  # named by its first comment
    run_python("-c", "\n".join(blocks(page, "python")), cwd=tmp_path)
    for command in re.findall(r"\bac-jax (.*)", "".join(blocks(page, "sh"))):
        arguments = shlex.split(command, comments=True)
        assert run_python("-m", "ac_jax", *arguments, cwd=tmp_path, XDG_CACHE_HOME=str(tmp_path))


@pages
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_run_and_are_stored_with_their_pictures(path, tmp_path):
    import nbclient
    import nbformat

    assert "image/png" in path.read_text()
    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=300)


@pytest.mark.slow
@pytest.mark.parametrize(
    "parts",
    [
        "same-work random-work gpu solve start-up defaults off-policy",
        "scaling memory features overhead coverage returns optuna",
    ],
)
def test_the_benchmarks_run(parts):
    assert run_python("-m", "benchmarks", "--quick", *parts.split()).count("| --- |") >= len(parts.split())


def test_the_box_in_the_docs_is_the_code_in_its_order():
    table = (ROOT / "docs" / "methods.md").read_text().split("| The book | The code |")[1].split("\n\n")[0]
    source, lines = inspect.getsource(ac.ActorCritic.one_step), re.findall("`(.*)`", table)
    places = [source.index(line) for line in lines]
    assert len(places) == 6 and places == sorted(places)
