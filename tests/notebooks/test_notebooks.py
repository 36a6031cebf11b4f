"""Each notebook, run from top to bottom in a copy of its folder, as Jupyter runs it."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient
from sklearn.metrics import roc_auc_score

from heartline import __all__ as public_names

pytestmark = pytest.mark.slow

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
# The ids of the sample, the made-up clinic and the made-up table.
PATIENT_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b(K\d{5}|P\d{4})\b")


def clone(folder):
    shutil.copytree(NOTEBOOKS, folder / "notebooks")
    (folder / "examples").symlink_to(NOTEBOOKS.parent / "examples")
    return folder


def execute(root, name, facts, *, plots, home=None):
    """Run a notebook and give `facts`, an expression over its variables."""
    notebook = nbformat.read(root / "notebooks" / name, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(f"import json; print(json.dumps({facts}))"))
    environment = {key: value for key, value in os.environ.items() if key != "HEARTLINE_HOME"}
    environment |= {"IPYTHONDIR": str(root / "ipython")} | ({"HEARTLINE_HOME": str(home)} if home else {})
    NotebookClient(notebook, timeout=600).execute(cwd=root / "notebooks", env=environment)
    nbformat.write(notebook, root / "notebooks" / name)  # to look at, if a test fails

    *outputs, last = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    texts = [output.get("text") or output["data"] | {"image/png": ""} for output in outputs]
    assert not PATIENT_ID.search(json.dumps(texts))
    assert sum("image/png" in output.get("data", {}) for output in outputs) == plots
    return json.loads(last.text)


def test_they_are_committed_without_outputs():
    files = sorted(NOTEBOOKS.glob("*.ipynb"))
    names = ["1-explore", "2-train", "3-compare", "4-pitfalls", "5-score", "6-own-table"]
    assert [file.stem for file in files] == names
    for file in files:
        assert not any(cell.get("outputs") or cell.get("execution_count") for cell in nbformat.read(file, 4).cells)


def test_they_use_only_the_public_api():
    for file in [*NOTEBOOKS.glob("*.ipynb"), *NOTEBOOKS.glob("*.py")]:
        assert set(re.findall(r"(?<![./])\bheartline\.(\w+)", file.read_text())) <= set(public_names)


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    """The home that the third notebook fills in a fresh clone, and what it found. The others reuse its runs."""
    root = clone(tmp_path_factory.mktemp("fresh"))
    facts = "{'ids': list(comparison), 'rows': comparison.T.to_dict('list')}"
    return root / ".heartline", execute(root, "3-compare.ipynb", facts, plots=2)


def test_compare_makes_two_runs_where_make_run_keeps_them(compared):
    home, found = compared
    assert {folder.name for folder in (home / "runs").iterdir()} >= set(found["ids"])
    rows = found["rows"]
    assert rows["study.training.model"][1] == "linear" and min(rows["metrics.auc"]) > 0.65
    first, second = rows["metrics.auc"]
    assert rows["paired.auc_difference"][1] == pytest.approx(second - first, abs=0.005)


def test_own_table_races_the_users_classifier_on_the_same_rows(tmp_path):
    facts = """{
        "roles": rows.attrs["quality"]["columns"], "aucs": race["value"].xs("auc", level=1).tolist(),
        "tested": tested[["label", "risk", "comparator_forest"]].to_dict("list"),
    }"""
    found = execute(clone(tmp_path), "6-own-table.ipynb", facts, plots=1)
    roles, tested = found["roles"], found["tested"]
    assert [roles[name]["role"] for name in ("mrn", "dx1", "follow_up_calls")] == ["patient", "codes", "ignored"]
    ours, theirs = (roc_auc_score(tested["label"], tested[name]) for name in ("risk", "comparator_forest"))
    assert found["aucs"] == pytest.approx([ours, theirs]) and ours != theirs
    assert min(ours, theirs) > 0.65 and max(ours, theirs) < 0.76


def test_explore_opens_the_latest_run_that_finished(compared, tmp_path):
    home, earlier = compared
    too_small = [sys.executable, "-m", "heartline", "run", "--sample", "50"]
    failed = subprocess.run(
        too_small, cwd=tmp_path, env=os.environ | {"HEARTLINE_HOME": str(home)}, capture_output=True
    )
    assert b"Too few patients" in failed.stderr
    facts = """[
        run.id, heartline.open_run().status, read.T.to_dict(), inputs["missing"].to_dict(), list(rates.unstack()["M"]),
    ]"""
    opened, latest, read, missing, men = execute(clone(tmp_path), "1-explore.ipynb", facts, plots=2, home=home)
    assert (opened, latest) == (earlier["ids"][1], "failed")
    assert read["observations"].pop("read") == sum(read["observations"].values()) == 523_663
    assert missing["age"] == 0 < missing["bmi"] < missing["platelets"] < 1
    assert 0 < men[0] < men[1] < 0.1  # under 60, and older


def test_train(compared, tmp_path):
    home, earlier = compared
    facts = "[run.id, run.status, results.to_dict('list')]"
    launched, status, results = execute(clone(tmp_path), "2-train.ipynb", facts, plots=0, home=home)
    assert (launched not in earlier["ids"], status) == (True, "succeeded")
    assert len(set(results["AUROC"])) == 3
    # Above 0.85, a model of this sample has been shown the answer.
    assert all(0.62 < value < 0.85 for value in results["AUROC"])
    assert all(0.6 < value < 1.5 for value in results["Observed/expected"])


def test_from_dataframes_to_scores_and_a_look_back(heartline, tmp_path):
    facts = """{
        "risks": dict(zip(scores.patient_id, scores.risk)), "explained": explanation.risk,
        "reasons": list(explanation.reasons["subject"]), "auc": look_back.metrics["auc"],
        "saved": [table.to_csv(f"../export/{name}.csv", index=False) for name, table in records.items()],
        "ill": list(later_records["conditions"].query("Code == 'CARD-07' and not Onset.str.endswith('2022')").MRN),
    }"""
    (tmp_path / "export").mkdir()
    found = execute(clone(tmp_path), "5-score.ipynb", facts, plots=2)
    risks = pd.Series(found["risks"])
    assert found["explained"] == risks.max() and {"age", "systolic"} <= set(found["reasons"])
    assert found["auc"] == pytest.approx(roc_auc_score(risks.index.isin(found["ill"]), risks), abs=0.005)
    assert found["auc"] > 0.7

    assert heartline("score", "approved", "export", "--out", "scores.parquet").returncode == 0
    scores = pd.read_parquet(tmp_path / "scores.parquet")
    assert len(risks) > 3000 and found["risks"] == dict(zip(scores.patient_id, scores.risk, strict=True))


def test_pitfalls(tmp_path):
    facts = """{
        "yardstick": yardstick, "kept": kept.to_dict(), "flags": set_flags.sum().tolist(), "scores": scores.T.to_dict(),
        "leaks": analysis.leaks, "eras": list(eras["Positive"]), "smote": smote.to_dict("list"),
    }"""
    found = execute(clone(tmp_path), "4-pitfalls.ipynb", facts, plots=1)
    assert (found["kept"]["all five"], found["kept"]["any reading"]) == (20_118, 111_394)

    on_negative, on_positive, honest_on_negative, _ = found["flags"]
    assert (on_negative, on_positive) == (0, 285)
    assert honest_on_negative > 10_000
    assert [name[:4] for name in found["leaks"]] == ["has_"] * 5

    least_gaps = {"Flags for heart-failure patients only": 0.15, "Split by row": 0.1, "All history": 0.03}
    for name, gap in least_gaps.items():
        seems, real = found["scores"][name].values()
        assert seems - real > gap
        assert seems > found["yardstick"] > real - 0.02
    older, recent = found["eras"]
    assert older > 5 * recent

    plain, resampled, recalibrated = found["smote"]["Predicted/observed"]
    assert resampled > 10
    assert [plain, recalibrated] == pytest.approx([1, 1], abs=0.15)
    assert found["smote"]["AUROC"][1] < found["smote"]["AUROC"][0] + 0.01
    assert not (tmp_path / ".heartline").exists()
