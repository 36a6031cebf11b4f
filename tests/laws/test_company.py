"""Company: a patient's risk is the same alone, in any request, and in any file."""

import pytest

from tests.laws import cohorts as c


def as_csv(table, folder):
    table.to_csv(folder / "rows.csv", index=False)
    return folder / "rows.csv"


def as_parquet(table, folder):
    table.to_parquet(folder / "rows.parquet")
    return folder / "rows.parquet"


TABLE_FILES = {"DataFrame": lambda table, folder: table, "CSV": as_csv, "Parquet": as_parquet}


@pytest.fixture(scope="module")
def scores_of_all(of_records):
    return of_records.model.score(of_records.folder, as_of=c.LAST_DAY, quiet=True)


@pytest.fixture(scope="module")
def among_all(scores_of_all):
    """The risks from the whole export."""
    risks = c.risks_of(scores_of_all)
    assert len(set(risks.values())) > 100
    return risks


def of(patients, risks):
    return pytest.approx({patient: risks[patient] for patient in patients if patient in risks}, abs=1e-9)


def some_patients(records, chance):
    """Some of them have died or have the outcome, and must get no risk in any company."""
    return [row["Id"] for row in chance.sample(records.patients, 30)]


@c.on_each(c.FORMATS, slow=c.SLOW_FORMATS)
def test_a_file_of_a_few_patients_gives_each_their_risk(of_records, among_all, path, chance, tmp_path):
    few = some_patients(of_records.records, chance)
    scores = of_records.model.score(path(c.only(of_records.records, few), tmp_path), as_of=c.LAST_DAY, quiet=True)
    assert c.risks_of(scores) == of(few, among_all)


def test_a_file_of_one_patient_gives_their_risk(of_records, among_all, chance, tmp_path):
    patient = chance.choice(sorted(among_all.keys() & {row["PATIENT"] for row in of_records.records.conditions}))
    folder = c.FORMATS["Synthea CSV"](c.only(of_records.records, [patient]), tmp_path)
    assert c.risks_of(of_records.model.score(folder, as_of=c.LAST_DAY, quiet=True)) == of([patient], among_all)


@c.on_each(c.RECORD_REQUESTS)
def test_a_request_gives_each_patient_their_risk(of_records, among_all, path, chance):
    for patients in (some_patients(of_records.records, chance), [chance.choice(sorted(among_all))]):
        request = path(c.only(of_records.records, patients), c.LAST_DAY)
        assert c.served_risks(of_records.server, request) == of(patients, among_all)


@c.on_each(c.RECORD_REQUESTS)
def test_a_patients_range_is_the_same_alone_as_in_the_whole_export(of_records, scores_of_all, path, chance):
    columns, patient = ["risk_low", "risk", "risk_high"], chance.choice(sorted(scores_of_all.patient_id))
    expected = scores_of_all.set_index("patient_id").loc[patient, columns].tolist()
    request = path(c.only(of_records.records, [patient]), c.LAST_DAY)
    [answer] = c.post(of_records.server, request).json["predictions"]
    assert [answer[name] for name in columns] == pytest.approx(expected, abs=1e-9) and expected == sorted(expected)


@pytest.fixture(scope="module")
def companies(of_table):
    """Parts of a table, each with the risks that its rows have in the whole."""
    scores = of_table.model.score(of_table.table, quiet=True).sort_values("table_row")
    assert scores.risk.nunique() > 100
    # The second is unlike the whole in its range and its mean.
    parts = [of_table.table.sample(1, random_state=c.SEED), of_table.table.nlargest(30, "creatinine")]
    return [(part, pytest.approx(scores.risk.iloc[part.index].tolist(), abs=1e-9)) for part in parts]


@c.on_one_table
@c.on_each(TABLE_FILES)
def test_a_part_of_a_table_gives_each_row_its_risk(of_table, companies, path, tmp_path):
    for part, risks in companies:
        scores = of_table.model.score(path(part.reset_index(drop=True), tmp_path), quiet=True)
        assert scores.sort_values("table_row").risk.tolist() == risks


@c.on_each(c.ROW_REQUESTS)
def test_a_request_gives_each_row_its_risk(of_table, companies, path):
    for part, risks in companies:
        assert list(c.served_risks(of_table.server, path(part)).values()) == risks


@c.on_one_table
@c.on_each(c.ROW_REQUESTS)
def test_another_rows_decimal_comma_changes_no_risk(of_table, path):
    rows = of_table.table[:2].assign(creatinine=["1.125", "1,5"], weight=["70.125", "80,5"])
    assert c.served_risks(of_table.server, path(rows))[0] == c.served_risks(of_table.server, path(rows[:1]))[0]
