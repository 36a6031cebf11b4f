"""Each notebook, run from top to bottom in a copy of its folder, as Jupyter runs it."""

import json
import os
import re
import shutil
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient
from sklearn.metrics import roc_auc_score

from heartline import __all__ as public_names

pytestmark = pytest.mark.slow

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
# The ids of the sample, and of the made-up hospital and table.
PATIENT_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\bP\d{4}\b")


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
    # A kernel may send one printed line in two messages.
    NotebookClient(notebook, timeout=600, coalesce_streams=True).execute(cwd=root / "notebooks", env=environment)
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
def lived(tmp_path_factory):
    """A copy of the home that the fifth notebook fills, and what it found. A run is slow, so the others reuse these."""
    root = clone(tmp_path_factory.mktemp("fresh"))
    facts = """{
        "home": __import__("shutil").copytree(scratch.name, "../copied-home"), "ids": [successor.id, run.id],
        "alarms": [each["id"] for each in quality["findings"] if each["level"] == "alarm"],
        "accepted": [each.id for each in run.review().findings if each.accepted],
        "lists": lists.to_dict("list"), "risks": dict(zip(scores.patient_id, scores.risk)),
        "explained": [explanation.risk_low, explanation.risk, explanation.risk_high],
        "stays": later_records["encounters"].query("ENCOUNTERCLASS == 'inpatient'").groupby("PATIENT").START.agg(list)
            .to_dict(),
        "judged": look_back.predictions[["patient_id", "index_date", "label"]].astype({"index_date": str})
            .values.tolist(),
        "compared": compared,
    }"""
    found = execute(root, "5-score.ipynb", facts, plots=1)
    assert not (root / ".heartline").exists()  # its approvals stay out of the user's registry
    return root / "copied-home", found


@pytest.fixture
def with_checkpoints(lived, tmp_path):
    """A clone that has no run yet, but need not repeat the first one's work."""
    shutil.copytree(lived[0] / "checkpoints", clone(tmp_path) / ".heartline/checkpoints")
    return tmp_path


def test_an_alarm_is_accepted_and_lists_reach_the_database(lived):
    _, found = lived
    assert found["alarms"] == found["accepted"] == ["feed-gap:reading:2023-03"]
    first, second = (each.set_index("patient_id") for _, each in pd.DataFrame(found["lists"]).groupby("as_of"))
    assert len(second) > 50 and second["risk"].to_dict() == found["risks"]
    flagged_before, flagged = (set(each.query("flagged == 1").index) for each in (first, second))
    assert set(second.query("newly_flagged == 1").index) >= flagged - flagged_before != set()
    low, risk, high = found["explained"]
    assert low < risk == second["risk"].max() < high


def test_the_lists_are_judged_by_later_stays_and_the_successor_is_better(lived):
    _, found = lived
    for patient, day, label in found["judged"]:
        days_later = (pd.to_datetime(found["stays"][patient]) - pd.Timestamp(day)).days
        assert label == any(0 < days <= 30 for days in days_later)
    assert any(label for *_, label in found["judged"])
    compared = found["compared"]
    assert (compared["version"], compared["verdict"]) == (1, "better")
    assert compared["approved_observed_expected"]["interval"][0] > 1.5


def test_compare_opens_the_latest_runs(lived, tmp_path):
    home, earlier = lived
    facts = "{'ids': list(comparison), 'rows': comparison.T.to_dict('list'), 'aucs': [r.metrics['auc'] for r in runs]}"
    found = execute(clone(tmp_path), "3-compare.ipynb", facts, plots=2, home=home)
    assert found["ids"] == earlier["ids"]
    assert found["rows"]["metrics.auc"] == found["aucs"] and min(found["aucs"]) > 0.65
    assert found["rows"]["paired.rows"][1] > 3000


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


def test_explore_passes_over_a_failed_run_and_makes_one_where_make_run_keeps_them(with_checkpoints, heartline):
    assert "Too few patients" in heartline("run", "--sample", "50").stderr
    facts = """[
        run.id, list(heartline.list_runs()["status"]), read.T.to_dict(), inputs["missing"].to_dict(),
        list(rates.unstack()["M"]),
    ]"""
    opened, statuses, read, missing, men = execute(with_checkpoints, "1-explore.ipynb", facts, plots=2)
    assert statuses == ["succeeded", "failed"] and (with_checkpoints / ".heartline/runs" / opened).is_dir()
    assert read["observations"].pop("read") == sum(read["observations"].values()) > 5000
    assert missing["age"] == 0 < max(missing.values()) < 1
    assert 0 < men[0] < men[1] < 0.2  # under 60, and older


def test_train(with_checkpoints):
    facts = "[[step.reused for step in run.record.steps], run.status, results.to_dict('list')]"
    reused, status, results = execute(with_checkpoints, "2-train.ipynb", facts, plots=0)
    assert all(reused[:4]) and status == "succeeded"
    assert len(set(results["AUROC"])) == 3
    # Above 0.8, a model of this hospital has been shown the answer.
    assert all(0.62 < value < 0.8 for value in results["AUROC"])
    assert all(0.8 < value < 1.25 for value in results["Observed/expected"])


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
