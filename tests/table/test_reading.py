"""From one table to the feature table: each column's role, each row's outcome, and the account of both."""

import numpy as np
import pandas as pd
import pytest

import heartline
from heartline.common.errors import InputError
from heartline.processing.engine.shard import open_shard
from heartline.processing.step import process, stage
from heartline.processing.table.roles import survey
from heartline.processing.table.rows import typed_rows
from heartline.processing.text_table import TextTable
from tests.table.cohort import LABEL, TIMED, labelled, timed


def build(data, table=LABEL, **study):
    return heartline.features(data, study={"table": table, **study}, quiet=True)


def roles(rows):
    return {name: column["role"] for name, column in rows.attrs["quality"]["columns"].items()}


def test_every_column_has_a_role_and_only_numbers_categories_and_codes_are_inputs():
    rows = build(labelled(300))
    assert roles(rows) == {
        "stay_id": "id",
        "mrn": "patient",
        "patient_name": "personal",
        "admitted": "other date",
        "race": "race",
        **dict.fromkeys(["Age", "weight", "creatinine", "smoker"], "number"),
        **dict.fromkeys(["hospital", "gender", "insulin", "admission_type_id"], "category"),
        "dx1": "codes",
        "dx2": "codes",
        "summary": "text",
        "readmitted": "label",
    }
    first = "patient_id table_row split label weight"
    inputs = "hospital age sex input_weight creatinine insulin smoker admission_type_id"
    assert list(rows.columns) == f"{first} {inputs} race".split()
    assert (set(rows.sex), set(rows.weight), set(rows.race.dropna())) == ({"F", "M"}, {1}, {"white", "black"})
    assert rows.groupby("patient_id").split.nunique().max() == 1


def test_a_lenient_limit_on_faults_makes_no_numbers_of_a_column_of_words():
    assert roles(build(labelled(300), max_set_aside=1)) == roles(build(labelled(300)))


def test_diagnoses_of_both_revisions_are_one_input_and_can_be_excluded():
    table = labelled(300)
    rows = heartline.with_codes(build(table), "*:count")
    assert rows["icd10/I50:count"].notna().tolist() == table.dx1.isin(["428.0", "I50.9"]).tolist()
    assert rows["icd10/A41:count"].notna().tolist() == (table.dx2 == "38.9").tolist()
    without = heartline.with_codes(build(table, inputs={"exclude": ["icd10/I50*"]}), "*:count")
    assert without.filter(like="I50").columns.empty


@pytest.fixture(scope="module")
def read_excluding():
    """The inputs that a table gives without some patterns, and the patterns that match nothing."""
    diagnoses, wards = ["V66.7", "38.9", "I50.9"], [f"W{number:02}" for number in range(51)]
    rows = [
        {"y": n % 2, "gender": "FM"[n % 2], "dx1": diagnoses[n % 3], "PR1": "4281", "readmitted_to": wards[n % 51]}
        for n in range(510)
    ]
    table = TextTable.of_objects(rows)
    with open_shard() as shard:

        def read(*patterns, **stored):
            study = heartline.load_study({"table": {"label": "y", "codes": "PR1"}, "inputs": {"exclude": patterns}})
            typed = typed_rows(shard, table, survey(shard, table, study).model_copy(update=stored), study, True)
            return {*typed.rows, *typed.codes}, typed.unmatched_exclusions

        yield read


PALLIATIVE, SEPSIS, FAILURE = ({f"icd10/{code}", f"icd10/{code[:3]}"} for code in ("Z51.5", "A41.9", "I50.9"))


@pytest.mark.parametrize(
    ("patterns", "lost"),
    [
        (["icd9/V66.7", "ICD9/v667", "icd9/V66*", "icd10/Z51.5", "icd10/z515", "icd10/Z51"], PALLIATIVE),
        (["icd9/038.9"], SEPSIS),
        (["icd9/*"], PALLIATIVE | SEPSIS),
        (["condition/*", "DX*"], PALLIATIVE | SEPSIS | FAILURE),
        (["PR/42*"], {"pr/4281"}),
        (["readmitted_to/w50"], {"readmitted_to/W50"}),
        (["Gender", "sex"], {"sex"}),
    ],
)
def test_exclude_takes_every_name_of_a_code_or_column(read_excluding, patterns, lost):
    everything, _ = read_excluding()
    assert lost <= everything
    for pattern in patterns:
        assert read_excluding(pattern, "icd10/C50") == (everything - lost, ["icd10/C50"])


def test_a_model_of_release_0_3_keeps_the_inputs_that_its_patterns_missed(read_excluding):
    found, _ = read_excluding("icd9/V66.7", "readmitted_to/W50", "icd10/I50.9", format_version=1)
    assert found == read_excluding()[0] - FAILURE


def test_a_patient_column_is_found_by_its_name_and_its_absence_is_no_caution():
    table, study = labelled(300), {key: LABEL[key] for key in ("label", "positive", "negative")}
    assert build(table, study).patient_id.tolist() == table.mrn.tolist()
    rows = build(table.drop(columns="mrn"), study)
    assert rows.patient_id.tolist() == [str(number) for number in range(1, 301)]
    assert {each["level"] for each in rows.attrs["quality"]["findings"]} == {"note"}


@pytest.mark.parametrize("death", [{"death": "dead"}, {"death": 2}])
def test_a_time_to_event_is_cut_at_the_horizon(death):
    table = pd.DataFrame(
        {"t": [0, 100, 101, 99.2, 40, 100, 150], "status": [1, 1, 1, 0, 2, 0, 2], "x": [1, 2] * 3 + [1]}
    )
    table = table.assign(dead=table.status == 2, status=table.status % 2) if death["death"] == "dead" else table
    rows = build(table, {"days": "t", "event": "status", **death}, horizon_days=100)
    assert rows.event.tolist() == ["outcome", "outcome", "none", "none", "death", "none", "none"]
    assert (rows.days.tolist(), rows.label.tolist()) == ([0, 100, 100, 100, 40, 100, 100], [1, 1, 0, 0, 0, 0, 0])


def test_censoring_weights_recover_the_risk_where_many_leave():
    random = np.random.default_rng(0)
    event, leaving = random.exponential(500, 4000), random.exponential(300, 4000)
    table = pd.DataFrame({"t": np.minimum(event, leaving), "e": event < leaving, "x": random.normal(size=4000)})
    rows = build(table, {"days": "t", "event": "e"}, horizon_days=365).dropna(subset="label")
    assert rows.label.mean() > 0.65
    assert np.average(rows.label, weights=rows.weight) == pytest.approx(1 - np.exp(-365 / 500), abs=0.03)


def test_faulty_rows_and_cells_are_counted_with_their_lines(tmp_path):
    table = labelled(300).astype(str)
    table.loc[3, "readmitted"], table.loc[4, "mrn"], table.loc[5, "creatinine"] = "?", "", "haemolysed"
    table.loc[6] = table.columns
    table.to_csv(tmp_path / "t.csv", index=False)
    rows = build(tmp_path / "t.csv")
    account = rows.attrs["quality"]["tables"]["table"]
    assert (account["read"], account["used"], len(rows)) == (300, 297, 297)
    assert {reason: found[0]["line"] for reason, found in account["examples"].items() if "rare" not in reason} == {
        "readmitted is empty": 5,
        "mrn is empty": 6,
        "creatinine is no number, and counts as missing": 7,
        "repeats the header": 8,
    }


def saved_in_germany(table, file):
    table.to_csv(file, sep=";", decimal=",", date_format="%d.%m.%Y", index=False, encoding="utf-16")


def saved_with_a_title(table, file):
    table = table.assign(weight=table.weight.astype(str) + " kg", smoker=table.smoker == "yes")
    file.write_text("Stays\n\n" + table.replace("?", "NULL").to_csv(index=False) + "\n\n")


def saved_in_parts(table, file):
    file.mkdir()
    table[:100].to_parquet(file / "part-0000.parquet")
    table[100:].to_parquet(file / "part-0001.parquet")


@pytest.mark.parametrize("save", [saved_in_germany, saved_with_a_title, saved_in_parts])
def test_a_file_as_people_save_it_gives_the_same_rows(tmp_path, save):
    table, study = labelled(300), LABEL | {"date": "admitted"}
    save(table, tmp_path / "t.csv")
    found, right = (heartline.with_codes(build(data, study), "*") for data in (tmp_path / "t.csv", table))
    pd.testing.assert_frame_equal(found, right)


def test_staging_leaves_names_and_text_behind_and_changes_no_result(tmp_path):
    timed(300).to_csv(tmp_path / "t.csv", index=False)
    study = heartline.load_study({"horizon_years": 1, "table": TIMED | {"ignore": "hosp*"}})
    stage(tmp_path / "t.csv", tmp_path / "staged", study)
    [staged] = (tmp_path / "staged").iterdir()
    assert not {"patient_name", "summary", "stay_id", "admitted", "hospital"} & set(pd.read_parquet(staged))
    for data in ("t.csv", "staged"):
        process(tmp_path / data, tmp_path / f"from-{data}", study)
    for file in (tmp_path / "from-staged").iterdir():
        assert file.read_bytes() == (tmp_path / "from-t.csv" / file.name).read_bytes()


def test_a_sample_holds_whole_patients_and_a_score_in_sql_sees_the_inputs():
    table, study = labelled(300), {"table": LABEL, "comparators": {"old": {"sql": "age + creatinine"}}}
    rows = heartline.features(table, study=study, sample=50, quiet=True)
    assert (rows.patient_id.nunique(), len(rows)) == (50, table.mrn.isin(rows.patient_id).sum())
    assert rows.comparator_old.tolist() == (rows.age + rows.creatinine).tolist()


@pytest.mark.parametrize(
    ("study", "message"),
    [
        (None, r"\[table\]\n    label = "),
        ({"table": {"label": "readmited"}}, "Did you mean 'readmitted'"),
        ({"table": {"label": "readmitted"}}, "It has <30, >30, no. Say which are the outcome"),
        ({"table": LABEL | {"positive": "<31"}}, "No row of readmitted is <31"),
        ({"table": LABEL | {"ignore": ["cost*"]}}, "matches no column"),
        ({"table": LABEL | {"days": "Age"}}, "either `label`, or `days` and `event`"),
        ({"table": LABEL | {"date": "hospital"}}, "In 300 of 300 rows hospital is no date"),
        ({"table": LABEL | {"numbers": "insulin", "categories": "summary"}, "min_age": 65}, "`min_age` cannot apply"),
    ],
)
def test_a_wrong_study_gets_a_message(study, message):
    with pytest.raises(InputError, match=message):
        heartline.features(labelled(300), study=study)


def test_a_mark_that_could_be_decimal_or_group_thousands_is_not_guessed():
    table = pd.DataFrame({"y": [0, 1] * 30, "cost": [f"1,{number % 20:03}" for number in range(60)]})
    with pytest.raises(InputError, match="decimal or groups thousands"):
        build(table, {"label": "y"})


def test_words_for_missing_leave_a_measurement_a_number_and_rare_categories_are_kept():
    number = np.arange(1200)
    table = pd.DataFrame({"y": number % 2, "ward": [f"W{each}" for each in number % 60]})
    table["bmi"] = np.where(number % 5 < 3, "not done", (20 + number % 97 / 10).astype(str))
    rows = heartline.with_codes(build(table, {"label": "y"}), "ward/*:count")
    assert rows.bmi.isna().tolist() == (table.bmi == "not done").tolist()
    assert rows.filter(like="ward/").sum().tolist() == [20] * 10
