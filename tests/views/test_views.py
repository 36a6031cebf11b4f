"""What views read, what they refuse, and the leaks that are found in them."""

import json
import sqlite3
import zipfile
from contextlib import closing
from datetime import date, datetime

import duckdb
import pandas as pd
import pytest

import heartline
from heartline.common.errors import InputError
from heartline.pipeline.api.arguments import local_folder
from heartline.processing.step import process, stage
from heartline.processing.viewing import viewed
from tests.views.hospital import admissions, recipe

SECRET = "Quillfeather"
PEOPLE = pd.DataFrame(
    {"mrn": ["a", "b", "c"], "name": SECRET, "ef": [35.5, 9, 60], "seen": pd.to_datetime(["2020-03-04"] * 3)}
)
LABS = pd.DataFrame({"mrn": ["a", "a", "c"], "value": [1, 2, 3]})


def result_of(sql, data, **keys):
    study = heartline.load_study({"table": {"label": "y"}, "views": {"table": sql}} | keys)
    with local_folder(data, study) as folder, viewed(folder, study) as views:
        return pd.read_parquet(views.data.tables["table"][0].location).to_dict("list")


def as_parts(folder):
    (folder / "hosp" / "Lab Results").mkdir(parents=True)
    LABS[:1].to_csv(folder / "hosp/Lab Results/2019.csv.gz", index=False)
    LABS[1:].to_csv(folder / "hosp/Lab Results/2020.csv", index=False, sep="|")
    PEOPLE.to_csv(folder / "dbo.PEOPLE.tsv", index=False, sep="\t")
    return folder


def as_sheets(folder):
    with pd.ExcelWriter(folder / "export.xlsx") as book:
        PEOPLE.to_excel(book, sheet_name="People", index=False, startrow=2)
        LABS.to_excel(book, sheet_name="Lab results", index=False)
    return folder / "export.xlsx"


def as_archive(folder):
    with zipfile.ZipFile(folder / "export.zip", "w") as archive:
        archive.writestr("people.csv", PEOPLE.to_csv(index=False))
        archive.writestr("lab-results.csv", LABS.to_csv(index=False))
    return folder


def as_frames(folder):
    return {"people": PEOPLE, "lab_results": LABS}


def as_sqlite(folder):
    with closing(sqlite3.connect(folder / "export.db")) as connection:
        PEOPLE.to_sql("People", connection, index=False)
        LABS.to_sql("lab results", connection, index=False)
    return folder / "export.db"


def as_duckdb(folder):
    with duckdb.connect(folder / "export.duckdb") as connection:
        for name, table in as_frames(folder).items():
            connection.register("frame", table)
            connection.execute(f"CREATE TABLE {name} AS FROM frame")
    return folder / "export.duckdb"


@pytest.mark.parametrize("saved", [as_parts, as_sheets, as_archive, as_frames, as_sqlite, as_duckdb])
def test_a_raw_table_is_a_file_a_folder_a_sheet_a_frame_or_a_databases_table(saved, tmp_path):
    sql = """SELECT mrn, as_date(seen) AS day, sum(as_number(value)) AS total, typeof(any_value(ef)) AS kind
        FROM raw.people JOIN raw.LAB_RESULTS USING (mrn) WHERE as_number(ef) <= 40 GROUP BY ALL;"""
    kind = "VARCHAR" if saved in (as_parts, as_sheets, as_archive) else "DOUBLE"
    assert result_of(sql, saved(tmp_path)) == {"mrn": ["a"], "day": [date(2020, 3, 4)], "total": [3], "kind": [kind]}


def test_the_macros_read_cells_as_the_rest_of_their_column_shows_them_to_be_written():
    cells = pd.DataFrame(
        {"day": ["03/04/2020 7:30", "25.04.2020", "NULL", "1900-01-01"], "n": ["1.250", "2,5", "> 89", ""]}
    )
    found = result_of("SELECT as_time(day)::VARCHAR AS day, as_number(n)::VARCHAR AS n FROM raw.cells", cells)
    assert found["day"][:2] == [str(datetime(2020, 4, 3, 7, 30)), str(datetime(2020, 4, 25))]
    assert found["n"][:3] == ["1250.0", "2.5", "89.0"] and pd.isna([*found["day"][2:], found["n"][3]]).all()

    # One column's order says nothing of another's.
    cells = pd.DataFrame({"shown": ["25/04/2020"], "open": ["03/04/2020"]})
    sql = "SELECT as_date(shown) AS shown, as_date(open) AS open FROM raw.cells"
    with pytest.raises(InputError, match="view 'table' cannot tell whether its dates are day-first"):
        result_of(sql, cells)
    assert result_of(sql, cells, date_order="day-first")["open"] == [date(2020, 4, 3)]
    assert result_of("SELECT count(try(as_date(name))) AS n FROM raw.people", PEOPLE) == {"n": [0]}


def test_rowid_is_a_rows_place_in_its_file():
    cells = pd.DataFrame({"id": ["b", None, "a", None], "drug": list("wxyz")})
    sql = "SELECT last_value(id IGNORE NULLS) OVER (ORDER BY rowid) AS id, drug FROM raw.cells ORDER BY drug"
    assert result_of(sql, cells)["id"] == ["b", "b", "a", "a"]


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("SELECT name::INT AS y FROM raw.people", "failed on the data with ConversionException"),
        ("SELECT error(name) AS y FROM raw.people", "failed on the data"),
        ("SELECT as_date(name) AS y FROM raw.people", "a cell in name that as_date or as_time cannot read"),
        ("SELECT as_number(name) AS y FROM raw.people", "a cell in name that as_number cannot read"),
        ("SELECT nmae FROM raw.people", "nmae"),
        ("FROM raw.people WHERE ef <= 40", "as_number"),
        ("SELECT *, 1 AS ef FROM raw.people", "two columns called ef"),
        ("SELEC 1", "syntax error"),
        ("FROM people", r"raw\.NAME"),
        ("FROM raw.persons", "It has dbo.PEOPLE.tsv"),
        ("PIVOT raw.people ON name USING count(*)", "must list its values"),
        ("FROM raw.people; DROP TABLE raw.people", "one SELECT"),
        ("COPY raw.people TO 'FOLDER/copy.csv'", "one SELECT"),
        ("FROM 'FOLDER/dbo.PEOPLE.tsv'", "no other view"),
        ("FROM read_text('FOLDER/dbo.PEOPLE.tsv')", "may read only"),
        ("FROM glob('FOLDER/*')", "may read only"),
    ],
)
def test_a_fault_names_the_view_and_quotes_no_cell(sql, words, tmp_path):
    with pytest.raises(InputError, match=words) as raised:
        result_of(sql.replace("FOLDER", str(tmp_path)), as_parts(tmp_path))
    assert "view 'table'" in str(raised.value) and SECRET not in str(raised.value)
    assert not (tmp_path / "copy.csv").exists()


def test_a_misspelt_view_is_refused_and_data_in_no_known_shape_points_to_the_recipes(tmp_path):
    study = recipe("admissions")
    study["views"]["observation"] = study["views"].pop("observations")
    with pytest.raises(InputError, match="Nothing reads the view 'observation'"):
        heartline.features(admissions(), study=study)
    with pytest.raises(InputError, match=r"It has lab_results.parquet, people.parquet\. .*examples/recipes"):
        heartline.features(as_frames(tmp_path))


def alarms_of(data, views):
    study = recipe("admissions")
    study = heartline.load_study({"views": study["views"] | views})
    with local_folder(data, study) as folder, viewed(folder, study) as found:
        return {each.id for each in found.findings if each.level == "alarm"}


def reading(value, day="discharged", rest=""):
    sql = f"SELECT mrn AS PATIENT, {day} AS DATE, 'x' AS CODE, {value} AS VALUE, '' AS UNITS FROM raw.admissions {rest}"
    return {"observations": sql}


FUTURE = "view-uses-future:observations"
LATER_STAY = "QUALIFY lead(admitted) OVER (PARTITION BY mrn ORDER BY admitted) IS NOT NULL"
PATIENTS = recipe("admissions")["views"]["patients"]


@pytest.mark.parametrize(
    ("views", "alarm"),
    [
        (reading("max(sodium) OVER (PARTITION BY mrn)"), FUTURE),
        (reading("sodium", day="min(admitted) OVER (PARTITION BY mrn)"), FUTURE),
        (reading("sodium", rest=LATER_STAY), FUTURE),
        (reading("as_date(discharged) - as_date(admitted)", day="admitted"), FUTURE),
        (reading("as_date(died_on) - as_date(discharged)"), FUTURE),
        (reading("sodium - avg(sodium) OVER (PARTITION BY sex)"), "view-mixes-patients:observations"),
        ({"patients": f"{PATIENTS} HAVING count(*) > 2"}, "view-uses-future:patients"),
        (
            {"index": f"SELECT mrn AS patient_id, discharged AS index_date FROM raw.admissions {LATER_STAY}"},
            "view-uses-future:index",
        ),
    ],
)
def test_a_view_that_carries_the_future_or_other_patients_into_a_row_raises_an_alarm(views, alarm):
    assert alarms_of(admissions(150), views) == {alarm}


def test_sound_views_raise_none_though_every_table_numbers_its_rows_from_1():
    wide = admissions(150)
    people = wide.drop_duplicates("mrn").assign(id=range(1, 151), dob="1950-01-01", left="31/12/2021")
    stays = wide.assign(id=range(1, len(wide) + 1), who=wide.mrn.map(people.set_index("mrn").id))
    data = {
        "people": people[["id", "dob", "sex", "died_on", "left"]],
        "stays": stays[["id", "who", "admitted", "discharged", "sodium"]],
        "dx": pd.DataFrame({"id": stays.id, "stay_id": stays.id, "code_id": stays.id % 7 + 1}),
        "codes": pd.DataFrame({"id": range(1, 8), "code": [f"I1{n}" for n in range(7)]}),
    }
    views = {
        "patients": "SELECT id AS Id, dob AS BIRTHDATE, died_on AS DEATHDATE, sex AS GENDER FROM raw.people",
        "encounters": "SELECT id AS Id, who AS PATIENT, admitted AS START, discharged AS STOP FROM raw.stays",
        "conditions": """SELECT who AS PATIENT, discharged AS START, code
            FROM raw.dx JOIN raw.stays ON stay_id = stays.id JOIN raw.codes ON code_id = codes.id""",
        "observations": """SELECT who AS PATIENT, admitted AS DATE, 'x' AS CODE, '' AS UNITS,
                max(sodium) OVER (PARTITION BY who ORDER BY admitted) AS VALUE
            FROM raw.stays JOIN raw.people ON who = people.id WHERE admitted <= strptime("left", '%d/%m/%Y')""",
    }
    study = heartline.load_study({"views": views})
    with local_folder(data, study) as folder, viewed(folder, study) as found:
        _, tested = found.findings
    assert tested.data == {"by_patient": ["people", "stays"], "by_date": ["stays"], "untested": ["codes", "dx"]}


def test_a_sheet_that_no_view_reads_is_named_by_its_place(tmp_path):
    def notes(*sheets):
        with pd.ExcelWriter(tmp_path / "export.xlsx") as book:
            for name in sheets:
                LABS.to_excel(book, sheet_name=name, index=False)
        study = heartline.load_study({"table": {"label": "y"}, "views": {"table": "FROM raw.labs"}})
        with viewed(tmp_path, study) as found:
            return [each.data for each in found.findings if each.rule == "sheets-unread"]

    assert notes("Labs", SECRET) == [{"sheets": {"export.xlsx": [2]}}]
    with pytest.raises(InputError, match=r"sheet 2 of export\.xlsx is named as if it continued"):
        notes("Labs", "Labs (2)")


@pytest.mark.parametrize(("window", "alarms"), [("ORDER BY admitted", 0), ("", 1)])
def test_a_tables_outcome_may_come_from_the_future_and_its_inputs_may_not(window, alarms):
    sql = f"""SELECT mrn, admitted, sodium, count(*) OVER (PARTITION BY mrn {window}) AS stays,
        coalesce(lead(admitted) OVER (PARTITION BY mrn ORDER BY admitted) <= discharged + INTERVAL 30 DAY, false) AS y
        FROM raw.admissions"""
    study = {"table": {"label": "y", "patient": "mrn", "date": "admitted"}, "views": {"table": sql}}
    found = heartline.features(admissions(), study=study, quiet=True).attrs["quality"]["alarms"]
    assert len(found) == alarms and all("The column stays changes" in each for each in found)


def test_only_the_views_results_are_staged_and_they_give_the_same_table_counts_and_findings(tmp_path):
    wide, keys = admissions(), recipe("admissions")
    wide.to_csv(tmp_path / "admissions.csv", index=False)
    del keys["index"]
    keys["views"]["index"] = "SELECT mrn AS patient_id, discharged AS index_date, name FROM raw.admissions"
    keys["comparators"]["sodium"] = {"sql": '-"loinc/2951-2:last"'}
    study = heartline.load_study(keys | {"inputs": {"all_codes": False}})
    stage(tmp_path / "admissions.csv", tmp_path / "staged", study)
    direct, staged = (
        process(tmp_path / each, tmp_path / f"from {each}", study) for each in ("admissions.csv", "staged")
    )
    assert direct == staged and direct["views"]["discharges"] == {
        "rows_in": {"raw.admissions": len(wide)},
        "rows_out": len(wide),
    }
    assert direct["views"]["conditions"]["rows_out"] == wide[["dx1", "dx2", "dx3"]].count().sum()
    pd.testing.assert_frame_equal(
        *(pd.read_parquet(tmp_path / f"from {each}/features.parquet") for each in ("admissions.csv", "staged"))
    )
    for file in (tmp_path / "staged").iterdir():
        text = pd.read_parquet(file).to_csv() if file.suffix == ".parquet" else json.dumps(json.loads(file.read_text()))
        assert SECRET not in text, file.name


def test_a_table_with_no_view_is_read_as_it_is_in_its_own_order_of_dates(tmp_path):
    (tmp_path / "patients.csv").write_text("Id,BIRTHDATE,DEATHDATE,GENDER\na,03/25/1950,,F\nb,03/04/1950,,M\n")
    (tmp_path / "conditions.csv").write_text("who,day,dx\na,25/03/2020,I10\nb,03/04/2020,I10\n")
    (tmp_path / "notes.csv").write_text("who,note\n")
    views = {"conditions": "SELECT who AS PATIENT, as_date(day) AS START, dx AS CODE FROM raw.conditions"}
    study = {
        "views": views,
        "index": {"at": "events", "codes": ["I10"]},
        "min_history_days": 0,
        "data_end": date(2021, 1, 1),
    }
    rows = heartline.features(tmp_path, study=study, quiet=True)
    assert rows.index_date.tolist() == [date(2020, 3, 25), date(2020, 4, 3)] and rows.age.tolist() == [70, 70]
    assert any("notes.csv" in each for each in rows.attrs["quality"]["warnings"])


def test_a_staged_table_keeps_what_sql_made_of_its_ignored_columns_and_not_those(tmp_path):
    admissions(150).to_csv(tmp_path / "stays.csv", index=False)
    keys = {
        "table": {"label": "y", "patient": "mrn", "ignore": ["sodium", "name"]},
        "views": {"table": "SELECT mrn, name, age, sodium, as_number(creatinine) > 1.3 AS y FROM raw.stays"},
        "population": {"where": "sodium > 130"},
        "subgroups": {"who": "name"},
        "comparators": {"low": {"sql": "-sodium"}},
    }
    study = heartline.load_study(keys)
    stage(tmp_path / "stays.csv", tmp_path / "staged", study)
    direct, staged = (process(tmp_path / each, tmp_path / f"from {each}", study) for each in ("stays.csv", "staged"))
    rows = [pd.read_parquet(tmp_path / f"from {each}/features.parquet") for each in ("stays.csv", "staged")]
    pd.testing.assert_frame_equal(*rows)
    assert direct == staged and rows[0].comparator_low.max() == -131
    assert SECRET not in pd.read_parquet(tmp_path / "staged/heartline-table.parquet").to_csv()
