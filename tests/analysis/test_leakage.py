import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from heartline.processing.analysis.leakage import leakage
from heartline.processing.analysis.patients import PatientCounter
from heartline.processing.analysis.table import LabelledTable
from heartline.processing.step import process
from heartline.processing.study import load_study

WAYS = ["grouped", "sorted", "shuffled"]


def leaks(rows, way, label="y", group="who"):
    if way != "grouped":
        rows, group = rows.drop(columns=group), None
    table = LabelledTable.of(rows.sample(frac=1, random_state=0) if way == "shuffled" else rows, label, group)
    return {result["column"]: result["leak"] for result in leakage(table, PatientCounter(table)) if result["leak"]}


def visits(seed, rate=0.02, patients=2500):
    """Up to 20 rows for each patient, with honest columns that repeat on them."""
    random = np.random.default_rng(seed)
    age = random.integers(18, 90, patients)
    people = pd.DataFrame(
        {
            "who": np.arange(patients),
            "y": (random.random(patients) < rate * 2 * np.clip((age - 30) / 48, 0, None)) * 1,
            "age": age,
            "young": (age < 25) * 1,
            "sex": random.choice(["F", "M"], patients),
            "carried": random.normal(300, 60, patients).round(1),
            "rare_flag": (random.random(patients) < 0.002) * 1,
            "village": random.choice(list("abcdefghijkl"), patients, p=[0.989] + [0.001] * 11),
            "record": [f"r{number}" for number in range(patients)],
            "rare_test": np.where(random.random(patients) < 0.002, 5.0, np.nan),
        }
    )
    rows = people.loc[people.index.repeat(random.geometric(0.25, patients).clip(max=20))].reset_index(drop=True)
    return rows.assign(
        age=rows.age + rows.groupby("who").cumcount() // 4, pulse=random.normal(75, 9, len(rows)).round()
    )


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("rate", [0.01, 0.05])
def test_honest_columns_raise_nothing(way, rate):
    assert [leaks(visits(seed, rate), way) for seed in range(4)] == [{}] * 4


def test_the_top_of_a_good_score_of_points_is_no_leak():
    for seed in range(5):
        random = np.random.default_rng(seed)
        died = random.random(1200) < 0.3
        rows = pd.DataFrame({"who": range(1200), "y": died * 1, "points": random.poisson(np.where(died, 6, 2))})
        assert leaks(rows, next(iter(WAYS))) == {}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("repeats", [20, 60])
def test_one_positive_patients_own_values_are_no_leak(way, repeats):
    rows = visits(0).assign(flag=0, note=None)
    own = {"who": -1, "y": 1, "flag": 1, "note": "seen", "village": "z", "carried": 777.7, "record": "r"}
    patient = rows.iloc[[0] * repeats].assign(
        **own, age=np.linspace(68, 73, repeats).round(), pulse=range(50, 50 + repeats)
    )
    assert leaks(pd.concat([rows, patient]), way) == {}


@pytest.mark.parametrize("way", WAYS)
def test_each_kind_of_leak_is_found(way):
    rows = visits(0, rate=0.05)
    some = (rows.y == 1) & (rows.who % 4 == 0)
    planted = {
        "flag": some * 1,
        "drug": np.where(some, "diuretic", np.where(rows.who % 2, "statin", "none")),
        "sentinel": rows.pulse.where(~some, 999),
        "echo": rows.carried.where(some),
        "diagnosed": pd.Series("2020-01-31", rows.index).where(some),
        "dose": (rows.pulse + rows.carried / 1000).where(some, 0),
        "blank": rows.pulse.where(~some),
        "cleared": ((rows.y == 0) & (rows.who % 3 > 0)) * 1,
        "days_left": rows.pulse - 100 * rows.y,
    }
    for name, column in planted.items():
        assert list(leaks(rows.assign(**{name: column}), way)) == [name]


@pytest.mark.parametrize("by_label", [False, True])
def test_a_leak_is_found_among_independent_rows_with_a_common_outcome(by_label):
    rows = visits(0, rate=0.3).drop_duplicates("who").drop(columns="young")
    rows = rows.assign(flag=((rows.y == 1) & (rows.who % 12 == 0)) * 1)
    assert list(leaks(rows.sort_values(["y", "flag"]) if by_label else rows, "sorted")) == ["flag"]


@pytest.mark.parametrize("rate", [0.03, 0.3])
@pytest.mark.parametrize("noise", [0, 0.05, 0.15])
def test_a_copy_of_the_label_with_mistakes_and_noise_is_found(rate, noise):
    rows, random = visits(0, rate)[["who", "y", "age", "sex"]], np.random.default_rng(1)
    wrong, jitter = random.random(len(rows)) < 0.1, random.normal(0, noise, len(rows))
    rows = rows.assign(flipped=(rows.y ^ wrong) + jitter, missed=(rows.y & ~wrong) + jitter)
    honest = 2.4 * rows.y + random.normal(size=len(rows))  # as accurate, with an AUROC of 0.95
    assert list(leaks(rows.assign(honest=honest, skewed=np.exp(honest)), "grouped")) == ["flipped", "missed"]


@pytest.mark.parametrize("way", WAYS)
def test_a_stray_row_of_the_other_class_hides_no_leak(way):
    rows = visits(0, rate=0.05)
    some = (rows.y == 1) & (rows.who % 3 == 0)
    some[rows.y.idxmin()] = True
    for column in (some * 1, rows.carried.where(some), np.where(some, "diuretic", "none")):
        assert "nearly all rows where" in leaks(rows.assign(planted=column), way)["planted"]


def test_a_value_of_few_patients_is_not_quoted():
    rows = visits(0)
    rows["drug"] = np.where(rows.who.isin(rows.who[rows.y == 1].unique()[:6]), "Rarezumab", "none")
    assert "one particular value" in leaks(rows, "grouped")["drug"]


def test_the_default_features_raise_nothing(sample, tmp_path):
    process(sample, tmp_path, load_study(None))
    rows = pd.read_parquet(tmp_path / "features.parquet").dropna(subset="label")
    for way in WAYS:
        assert leaks(rows, way, "label", "patient_id") == {}
        assert leaks(rows.drop(columns=["split", "index_date", "days", "event"]), way, "label", "patient_id") == {}


def test_the_articles_five_flags_are_named_and_nothing_else(shared, heartline, tmp_path):
    done = heartline("analyze", shared / "data/article-table.csv.gz", "--label", "has_heartfailure", "--out", "out")
    assert done.returncode == 0, done.stderr
    warnings = json.loads((tmp_path / "out/analysis.json").read_text())["warnings"]
    flags = ["has_hypertension", "has_diabetes", "has_coronary", "has_smoke", "has_atrial"]
    assert [warning["column"] for warning in warnings if warning["kind"] == "leakage"] == flags
    assert all(flag in done.stdout for flag in flags)
    assert "5 columns may give the label away" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_a_category_has_the_auroc_of_the_same_flag():
    rows = visits(0)[["who", "y"]]
    rows["flag"] = ((rows.who % 2 == 0) | ((rows.y == 1) & (rows.who % 3 == 0))) * 1
    table = LabelledTable.of(rows.assign(word=rows.flag.map({0: "a", 1: "b"})), "y", "who")
    word = leakage(table, PatientCounter(table))[1]
    assert word["auc"] == pytest.approx(roc_auc_score(rows.y, rows.flag), abs=0.005)


@pytest.mark.parametrize("way", WAYS)
def test_the_far_end_of_an_honest_count_is_no_leak(way):
    rows = visits(0, rate=0.1)[["who", "y", "age", "sex"]]
    rows["admissions"] = np.random.default_rng(50).poisson(0.05 + 0.5 * rows.y)
    assert rows.y[rows.admissions == 3].tolist().count(0) == 0 < (rows.admissions == 3).sum()
    assert leaks(rows, way) == {}
    assert list(leaks(rows.assign(admissions=rows.admissions * rows.y), way)) == ["admissions"]
