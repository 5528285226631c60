"""The example notebook."""

import json
from pathlib import Path

import pytest

NOTEBOOK_PATH = Path(__file__).parents[2] / "docs/notebook.ipynb"


def read_code_cells():
    cells = json.loads(NOTEBOOK_PATH.read_text(encoding="utf-8"))["cells"]
    return [cell for cell in cells if cell["cell_type"] == "code"]


def test_notebook_has_no_outputs():
    cells = read_code_cells()
    assert cells
    assert [(cell["outputs"], cell["execution_count"]) for cell in cells] == [([], None)] * len(cells)


@pytest.mark.slow
@pytest.mark.extended
def test_notebook_cells_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = {}
    for cell in read_code_cells():
        exec(compile("".join(cell["source"]), cell["id"], "exec"), variables)

    assert variables["suggestions"]["input_row"].to_list() == [0] * 5 + [1] * 5
    assert variables["keyword_ads"]["category"].str.contains("Kettle").sum() == 5
    assert variables["similar_ads"]["category"].str.contains("Kettle").sum() == 5
    assert variables["similar_keywords"]["keyword"].str.contains("kettle").sum() >= 3
    assert (tmp_path / "hetmatch-notebook/vectors/ad_vectors.parquet").exists()
