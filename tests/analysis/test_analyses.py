import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression

from heartline.common.errors import InputError
from heartline.common.small_counts import MIN_PATIENTS
from heartline.processing.analysis import summary
from heartline.processing.analysis.analyze import analyze
from heartline.processing.analysis.patients import PatientCounter
from heartline.processing.analysis.reading import read_table
from heartline.processing.analysis.table import LabelledTable
from heartline.training.report.pages import analysis_page


def by_column(entries):
    return {entry["column"]: entry for entry in entries}


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    signal, noise, other = random.normal(size=(3, 2000))
    return pd.DataFrame(
        {
            "signal": signal,
            "noise": noise,
            "echo": noise + 0.3 * other,
            "ward": np.where(signal > 1, "a", random.choice(["a", "b", "c"], 2000)),
            "sex": random.choice(["F", "M"], 2000, p=[0.7, 0.3]),
            "y": (signal + random.normal(size=2000) > 1) * 1,
        }
    )


@pytest.fixture(scope="module")
def analysis(rows):
    return analyze(rows, "y")


def test_correlations_equal_scipys(rows, analysis):
    found = {name: pd.DataFrame(m["values"], m["columns"], m["columns"]) for name, m in analysis["correlation"].items()}
    assert found["pearson"].signal.y == pytest.approx(stats.pearsonr(rows.signal, rows.y)[0], abs=1e-3)
    assert found["spearman"].noise.echo == pytest.approx(stats.spearmanr(rows.noise, rows.echo)[0], abs=1e-3)
    cramer = stats.contingency.association(pd.crosstab(rows.ward, rows.y), method="cramer")
    assert found["cramers_v"].ward.y == pytest.approx(cramer, abs=1e-3)


def test_multicollinearity_equals_its_definitions(rows, analysis):
    columns = by_column(analysis["multicollinearity"]["columns"])
    others = rows[["signal", "noise"]]
    explained = LinearRegression().fit(others, rows.echo).score(others, rows.echo)
    assert columns["echo"]["vif"] == pytest.approx(1 / (1 - explained), abs=0.01)
    components = PCA().fit(stats.zscore(rows[["signal", "noise", "echo"]])).explained_variance_ratio_
    assert analysis["multicollinearity"]["explained_variance"] == pytest.approx(components, abs=1e-4)
    assert columns["signal"]["lasso"] > 0.4 and abs(columns["noise"]["lasso"]) < 0.03
    assert [(w["kind"], w["column"]) for w in analysis["warnings"]] == [
        ("multicollinearity", c) for c in ("noise", "echo")
    ]


def test_the_quick_model_finds_the_signal(analysis):
    assert analysis["quick_model"]["auc"] == pytest.approx(0.85, abs=0.03)
    assert analysis["quick_model"]["importance"][0]["column"] == "signal"


def test_label_bias_and_histograms_by_worked_values():
    rows = pd.DataFrame({"sex": ["F"] * 300 + ["M"] * 100, "y": [1] * 30 + [0] * 270 + [1] * 40 + [0] * 60})
    analysis = analyze(rows, "y")
    men = {"column": "sex", "group": "M", "positive_share": 0.4, "class_imbalance": 0.5, "label_difference": -0.3}
    assert analysis["label_bias"][1] == men
    assert analysis["histograms"] == [
        {"column": "sex", "bins": ["F", "M"], "negative": [0.818, 0.182], "positive": [0.429, 0.571]}
    ]


def test_a_feature_tables_weights_count_and_are_no_input(rows):
    table = rows.rename(columns={"y": "label", "echo": "noise_last"})
    analysis = analyze(table.assign(split="train", weight=3 - 2 * rows.y), "label")
    assert analysis["class_balance"]["positive_share"] == pytest.approx(rows.y.sum() / (3 - 2 * rows.y).sum())
    assert not {"weight", "split"} & set(by_column(analysis["columns"]))


def test_listed_inputs_that_no_record_has_raise_no_warning(rows):
    table = rows.rename(columns={"y": "label"}).assign(split="train", weight=1.0, one=1)
    analysis = analyze(table.assign(bmi=np.nan, bmi_last=np.nan, has_smoking=0), "label")
    assert "bmi" not in json.dumps(analysis) and "smoking" not in json.dumps(analysis)
    assert "one is the same in every row." in [warning["message"] for warning in analysis["warnings"]]


def test_spellings_of_names_and_categories_change_nothing(rows):
    clean = rows.assign(patient_id=rows.index // 2)
    typed = clean.assign(ward=rows.ward.where(rows.index % 9 > 0, rows.ward.str.upper() + " "))
    found, expected = analyze(typed.rename(columns={"patient_id": "Patient ID"}), "y"), analyze(clean, "y")
    assert found["table"]["patients"] == 1000
    assert found | {"table": None} == expected | {"table": None}


def test_faults_are_counted(rows):
    faulty = rows.assign(noise=rows.noise.where(rows.index >= 1200), echo=rows.echo.where(rows.index >= 150, 99), one=1)
    faulty = pd.concat([faulty, faulty.tail(50), faulty.head(7).assign(y=None)])
    analysis = analyze(faulty, "Y")
    assert (analysis["table"]["unlabelled_rows"], analysis["table"]["duplicate_rows"]) == (7, 50)
    columns = by_column(analysis["columns"])
    assert (columns["noise"]["missing"], columns["echo"]["outliers"]) == (1200, 150)
    assert columns["signal"]["percentiles"]["50"] == pytest.approx(faulty.signal[:-7].median(), abs=1e-4)
    found = {(warning["kind"], warning["column"]) for warning in analysis["warnings"]}
    assert found == {
        ("missing", "y"),
        ("duplicates", None),
        ("missing", "noise"),
        ("outliers", "echo"),
        ("constant", "one"),
    }


@given(st.integers(0, 10**6), st.integers(5, 150))
def test_no_bin_holds_a_few_patients_of_a_class_and_none_loses_a_row(seed, patients):
    random = np.random.default_rng(seed)
    people = pd.DataFrame(
        {
            "who": range(patients),
            "y": np.arange(patients) % 3 == 0,
            "skewed": random.lognormal(0, 2, patients),
            "count": random.poisson(1, patients),
            "word": random.zipf(2, patients).astype(str),
        }
    )
    table = LabelledTable.of(people.loc[people.index.repeat(4)], "y", "who")
    for bins in summary.binned_columns(table, PatientCounter(table)).values():
        assert (sum(rows * 1 for _, rows in bins) == 1).all()
        sizes = [len(set(table.patients[rows & (table.label == side)])) for _, rows in bins for side in (0, 1)]
        assert all(size == 0 or size >= MIN_PATIENTS for size in sizes)


@pytest.mark.parametrize("group", ["who", None])
def test_one_patients_details_appear_nowhere(rows, group):
    table = rows.assign(who=[f"P{n // 2}" for n in rows.index], mrn=770000 + rows.index, born="1931-07-19")
    lone = table.iloc[[0] * 25].assign(who="P-lone", ward="Sealand", signal=987654.0)
    analysis = analyze(pd.concat([table, lone]), "y", group)
    text = json.dumps(analysis, allow_nan=False)
    assert not any(word in text for word in ('"P-lone', '"P1', "Sealand", "9876", "9877", "7710", "1931"))
    columns = by_column(analysis["columns"])
    assert columns["signal"]["mean"] is None and columns["noise"]["standard_deviation"] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("size", [2, 9, 60])
def test_tiny_and_odd_tables_give_a_report(size):
    steps = np.arange(size)
    table = pd.DataFrame(
        {
            "y": np.where(steps % 2, "Yes", "no "),
            "empty": None,
            "huge": np.where(steps == 0, np.inf, steps * 1e25),
            "minute": steps * 1e-320,
            "money": [Decimal(int(step)) for step in steps],
            "maybe": [True, None] * (size // 2) + [False] * (size % 2),
            "lists": [[step] for step in steps],
            "when": pd.Timestamp("2020-01-01"),
        }
    )
    for columns in (table.columns, ["y", "when"], ["y", "empty"]):
        analysis = analyze(table[columns], "y")
        assert json.loads(json.dumps(analysis, allow_nan=False))["table"]["positive"] == "yes"
        assert f"{size if size >= 10 else 'under 10'} rows" in analysis_page(analysis)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("signl",), "Did you mean 'signal'"),
        (("ward",), "must have two values.*has 3"),
        (("y", "nobody"), "no column 'nobody'"),
        (("y", "y"), "not the label"),
    ],
)
def test_unusable_requests_are_named(rows, arguments, message):
    with pytest.raises(InputError, match=message):
        analyze(rows, *arguments)


def test_a_spreadsheets_csv_gives_the_same_analysis_as_parquet(rows, heartline, tmp_path):
    rows.round(3).to_parquet(tmp_path / "table.parquet")
    (tmp_path / "table.csv").write_text("Ward study\n\n" + rows.round(3).to_csv(sep=";", decimal=",", index=False))
    done = heartline("analyze", "table.csv", "--label", "y", "--out", "csv")
    assert done.returncode == 0 and not done.stderr
    from_parquet = analyze(read_table(tmp_path / "table.parquet"), "y")
    assert json.loads((tmp_path / "csv/analysis.json").read_text()) == from_parquet


def test_cells_are_read_as_in_a_study_of_one_table(tmp_path):
    uuid = "0a1b2c3d-0000-4000-8000-00000000000f"
    text = f"who;y;egfr;cost;hba1c;test\n{uuid};yes;>60;1,250;>7;+\n{uuid.upper()};no;41,5;2;>8;-\nb;no;30;3;<7;#N/A\n"
    (tmp_path / "t.csv").write_text(text)
    table = read_table(tmp_path / "t.csv")
    assert table.iloc[0, 1:].tolist() == ["yes", 60, 1.25, ">7", "+"]
    assert table.test.dropna().tolist() == ["+", "-"]
    assert analyze(table, "y", "who")["table"]["patients"] == 2


@pytest.mark.parametrize(
    ("rare", "common", "positive"),
    [("No", "Readmitted", "readmitted"), (0, 2, "2"), ("no", "Yes", "yes"), (2, 1, "2"), ("dead", "alive", "dead")],
)
def test_the_positive_class_goes_by_meaning_before_rarity(rows, rare, common, positive):
    assert LabelledTable.of(rows.assign(y=np.where(rows.y, rare, common)), "y", None).positive == positive


def test_identifiers_are_known_in_any_spelling(rows):
    hidden = ["FirstName", "lastname", "VisitID", "patient_nbr", "Zip Code", "DOB", "home-address"]
    shown = ["lipid", "Paid", "bmi_last", "inpatient"]
    table = LabelledTable.of(rows.assign(**dict.fromkeys(hidden + shown, rows.index % 20)), "y", None)
    assert table.named("text") == hidden


@pytest.mark.parametrize("name", ["patient_id", "SubjectID", "MRN"])
def test_the_patients_column_is_found_also_in_a_parquet_files_index(rows, name):
    table = rows.head(200).assign(**{name: np.arange(200) // 4}).set_index(name).rename(columns={"noise": 7})
    about = analyze(table, "y")["table"]
    assert (about["group"], about["patients"]) == (name, 50)


def test_body_weight_is_an_input_and_weights_no_row(rows):
    table = LabelledTable.of(
        rows.rename(columns={"y": "label"}).assign(split="train", weight=80 + rows.noise), "label", None
    )
    assert "weight" in table.inputs and set(table.weight) == {1}
