"""Sheets as people save them."""

import re
from pathlib import Path

import openpyxl
import pytest

from heartline.common.errors import InputError
from tests.cohort.helpers import ROOT, everything_in, faults, packets, table


def workbook(file, **tabs):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in tabs.items():
        tab = book.create_sheet(name)
        for row in rows:
            tab.append(row)
    book.save(file)
    return book


def header(change):
    return lambda text: change(text.partition("\n")[0]) + "\n" + text.partition("\n")[2]


SAVED = {
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "semicolons and decimal commas": lambda text: "sep=;\n" + text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "title": lambda text: "Visits, as of December\nStudy ID\n\n" + text,
    "titles that name the identifier": lambda text: "Study ID,CO-12\nSorted by,Study ID\nSite,All\n" + text,
    "empty rows and columns": lambda text: re.sub(r"(?m)^(.+)$", r",\1,,\n,,,", text),
    "padding": lambda text: text.replace(",", "\xa0 , "),
    "upper case": header(str.upper),
    "snake case": header(lambda line: line.lower().replace(" ", "_")),
    "header again": lambda text: text + text.partition("\n")[0],
    "header again, in upper case": lambda text: text + text.partition("\n")[0].upper(),
    "separator after each row": lambda text: re.sub(r"(?m)(\d)$", r"\1,", text),
    "iso dates": lambda text: re.sub(r"(\d\d)/(\d\d)/(\d{4})", r"\3-\2-\1 00:00:00", text),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_saved_sheet_gives_the_clean_result(example, run_map, save):
    clean = run_map(example / "records.yml", example / "sheets")
    file = example / "sheets/Visits.csv"
    file.write_bytes(save(file.read_text()).encode())
    results = run_map(example / "records.yml", example / "sheets")
    assert (results.files, results.problems) == (clean.files, [])


def encoded(text, encoding):
    return lambda file: file.write_text(text, encoding)


def test_each_file_has_its_own_encoding(mapped):
    text = "id,v\n1,Zoé\n"
    sheets = {
        name: encoded(text, code) for name, code in zip("ABCD", ["cp1252", "utf-8", "utf-16", "utf-8-sig"], strict=True)
    }
    with pytest.raises(InputError, match=r"A\.csv is not UTF-8 text.*'encoding'"):
        mapped("v,{list_val(v)}", **sheets)
    for manifest in ("encoding: cp1252", "encoding: {A.csv: cp1252, D: cp1252}"):
        assert packets(mapped("v,{list_val(v)}", manifest=manifest, **sheets)) == [{"v": ["Zoé"] * 4}]


def test_a_header_of_two_rows(tmp_path, mapped, run_map):
    mapped("v,{single_val(low)}", A="id,low\n1,a\n")
    book = workbook(tmp_path / "a.xlsx", A=[["id", "Pressure"], [None, "high", "low"], [1, 120, 80]])
    book["A"].merge_cells("A1:A2")
    book.save(tmp_path / "a.xlsx")
    assert packets(run_map(tmp_path / "manifest.yml", tmp_path / "a.xlsx")) == [{"v": "80"}]


def test_several_workbooks_become_one_in_which_text_stays_text(tmp_path, mapped, run_map):
    clean = mapped("v,{list_val(A.v)}\nw,{list_val(B.w)}", A="id,v\n007,=1+1\n", B="id,w\n007,{=SUM(A1)}\n")
    for name, rows in {"A": [["id", "v"], ["007", "=1+1"]], "B": [["id", "w"], ["007", "{=SUM(A1)}"]]}.items():
        book = workbook(tmp_path / f"{name}.xlsx", Sheet1=rows)
        book["Sheet1"]["B2"].data_type = "s"
        book.save(tmp_path / f"{name}.xlsx")
    one = tmp_path / "one.xlsx"
    assert (
        run_map(tmp_path / "manifest.yml", tmp_path / "A.xlsx", tmp_path / "B.xlsx", workbook=one).files == clean.files
    )
    assert {cell.data_type for tab in openpyxl.load_workbook(one) for row in tab for cell in row} == {"s"}
    assert run_map(tmp_path / "manifest.yml", one).files == clean.files


def test_text_is_no_formula_in_a_table_either(tmp_path, mapped):
    template = ROOT + "D.INDEX.race,{single_val(A.v)}"
    mapped(template, schema="records", A="id,v\n1,=cmd()\n2,-5\n3,@x\n4,+1+1\n")
    assert [row["RACE"] for row in table(tmp_path / "out/patients.csv")] == ["'=cmd()", "-5", "'@x", "'+1+1"]


def test_a_cell_too_long_for_a_workbook_is_not_cut(tmp_path, mapped, run_map):
    mapped(ROOT, A=f"id,v\n1,{'x' * 40_000}\n")
    with pytest.raises(InputError, match="longer cell"):
        run_map(tmp_path / "manifest.yml", tmp_path / "sheets", workbook=tmp_path / "one.xlsx")
    assert not (tmp_path / "one.xlsx").exists()


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"A": 'id,v\n1,a\n2,"b\n3,c\n'}, r"A\.csv, row 3.*quotation mark"),
        ({"A": "id,v,v\n1,a,b\n"}, "column v of the sheet A is there more than once"),
        ({"A": "id,v,V\n1,a,b\n", "B": "id,id\n1,2\n"}, "column id of the sheet B is there more than once"),
        ({"A": "id,v,w\n1,a,x\n\nID,w,v\n2,y,b\n"}, "different headers in rows 1 and 4"),
        ({"A": "id,v,\n1,a,\nid,v,w\n2,y,b\n"}, "different headers in rows 1 and 3"),
        ({"A": "id,v\n1,a\nid,v,w\n" + "2,y,b\n" * 5}, "different headers in rows 1 and 3"),
        ({"A": 'id,v\n1,a\n2,"b\n' + "3,c\n" * 40_000}, r"A\.csv, row 3.*quotation mark"),
        ({"A": "patient,v\n1,a\n"}, "No sheet has the column id"),
        ({"A": "patient,v\n1,a\n", "B": "id\n1\n"}, "sheet A, which lacks the identifier"),
        ({"A": "id,v\n"}, "No row"),
        ({"A": "id,v\n1,a\n", "B": "\n"}, r"B\.csv is empty"),
    ],
)
def test_unusable_sheets(mapped, sheets, message):
    with pytest.raises(InputError, match=message):
        mapped("v,{single_val(v)}", **sheets)


@pytest.mark.parametrize("sheet", ["id,v\n1,a,b\n2,c\n", "id,v,w\n1,a,b,\n2,c,\n", "id,v,\n1,a,b,\n2,c,\n"])
def test_a_stray_separator_is_an_error_for_its_row_alone(mapped, sheet):
    results = mapped("v,{single_val(v)}", A=sheet)
    assert results.invalid == ["1"]
    assert results.at("error")[0]["cells"] == [{"sheet": "A", "rows": [2], "columns": []}]


def test_a_short_row_is_pointed_out(mapped):
    (warning,) = mapped("v,{single_val(v)}", A="id,v,w\n1,a,x\n2,b\n").at("warning")
    assert "fewer cells" in warning["message"]
    assert warning["cells"] == [{"sheet": "A", "rows": [3], "columns": []}]


@pytest.mark.parametrize("names", [["1", "2"], ["A", "B"], ["P-001", "P-002"], ["TCGA-3C-AAAU", "TCGA-A1-A0SB"]])
@pytest.mark.parametrize(
    ("place", "row"),
    [
        (0, "Patient number,Sex at birth,Age in years"),
        (0, "CDE_ID:2003301,CDE_ID:2200604,CDE_ID:2006657"),
        (0, "string,text,integer"),
        (0, "Example,F,55"),
        (1, "Arm B,,"),
        (1, "Subtotal,,61"),
        (2, "Total,2,"),
        (2, "Mean,,61.5"),
        (2, "n = 2,,"),
        (2, "N/A,F,70"),
        (2, "Sent on Monday,,"),
    ],
)
def test_a_row_that_is_nobody_is_left_out_and_named(mapped, names, place, row):
    rows = [f"{names[0]},F,61", f"{names[1]},M,62"]
    rows.insert(place, row)
    results = mapped(ROOT, A="\n".join(["id,sex,age", *rows]))
    assert [packet["id"] for packet in packets(results)] == names
    assert [warning["cells"][0]["rows"] for warning in results.at("warning")] == [[place + 2]]


@pytest.mark.parametrize(
    "rows",
    [
        ["Ann Example,F", "Bo Example,M", "Cy Example,"],
        ["Max Power,M", "Ann Lee,F", "Bo Chen,"],
        ["Patient 1,F", "Patient 2,M", "Patient 3,"],
        ["ID-1,F", "ID-2,M", "ID-3,"],
        ["P 1,F", "P2,M", "P3,F", "P 4,"],
        ["ABC,F", "AB1,M", "A12,F", "AB2,M"],
        ["SUM-149,F", "MCF7,F", "T47D,F"],
        ["NA,F", "JS,M", "KL,"],
        ["pilot,F", "1,M", "2,F"],
    ],
)
def test_an_unusual_identifier_is_still_someone(mapped, rows):
    assert len(packets(mapped(ROOT, A="\n".join(["id,sex", *rows])))) == len(rows)


@pytest.mark.parametrize(
    "sheet",
    [
        'id,v,w\n1,"large,F\n2,ok,M\n3,2",M\n',
        'id,v,w\n1,"large,F\n2,2",M\n3,ok,F\n',
        'id,w,v\n1,F,"\n2,M,"\n3,F,ok\n',
        'v\tid\n"large\t1\nok\t2\n2"\t3\n',
    ],
)
def test_rows_that_two_quotation_marks_swallow(mapped, sheet):
    with pytest.raises(InputError, match=r"A\.csv, rows 2 to [34]: two quotation marks"):
        mapped("v,{single_val(v)}", A=sheet)


@pytest.mark.parametrize("note", ["large\nmass", "seen, well\nno pain, fever, or cough\nback in May, or June"])
def test_a_note_of_several_lines_is_one_cell(mapped, note):
    assert packets(mapped("v,{single_val(v)}", A=f'id,v,w\n1,"{note}",F\n')) == [{"v": note}]


def test_cbioportals_files(mapped):
    text = '#Patient\tSex\n#"Its id\tid\n#STRING\tSTRING\n#1\t1\nID\tSEX\nP1\tFemale\n'
    sheets = {"data_clinical.txt": text, "meta_clinical.txt": "cancer_study_identifier: x\n"}
    results = mapped("v,{single_val(data_clinical.SEX)}", **sheets)
    assert packets(results) == [{"v": "Female"}]
    assert [Path(loss["file"]).name for loss in results.losses["unread_files"]] == ["meta_clinical.txt"]


def test_what_is_not_read_is_named(mapped):
    others = {"B.json": "{}", "site.2": Path.mkdir, "README.txt": encoded("Zoé", "cp1252"), "~$A.xlsx": "x"}
    results = mapped(ROOT, A="id\n1\n", **others)
    assert [Path(loss["file"]).name for loss in results.losses["unread_files"]] == ["B.json", "site.2", "README.txt"]
    assert len(results.at("warning")) == 3


def site(**tabs):
    return lambda file: workbook(file, **tabs)


def test_two_sites_workbooks_with_the_same_tabs(mapped):
    north = site(A=[["id", "v", "w"], ["N1", "25/04/2020", "x"]], B=[["id", "n"], ["N1", 1]])
    south = site(A=[["Title"], ["V", "ID"], ["03/04/2020", "S1"]], B=[["id", "n"], ["S1", "x"]])
    template = ROOT + "D.INDEX.v,{iso_date(A.v)}\nD.INDEX.n,{integer(B.n)}\nD.INDEX.w,{single_val(A.w)}"
    sheets = {"north.xlsx": north, "south.xlsx": south}
    results = mapped(template, manifest="date_format: DMY", **sheets)
    assert packets(results) == [{"id": "N1", "v": "2020-04-25", "n": 1, "w": "x"}, {"id": "S1", "v": "2020-04-03"}]
    ((cells,),) = [error["cells"] for error in results.at("error")]
    assert (Path(cells["file"]).name, cells["sheet"], cells["rows"]) == ("south.xlsx", "B", [2])
    assert "south.xlsx lacks the column w" in results.at("warning")[0]["message"]
    # One site's order of day and month says nothing of the other's.
    assert "v" not in packets(mapped(template, **sheets))[1]


@pytest.mark.parametrize("template", [ROOT, "v,{list_val(A.v)}"])
def test_two_sites_that_use_one_identifier(mapped, template):
    north, south = site(A=[["id", "v"], [1, "F"], [2, "M"]]), site(A=[["id", "v"], [1, "F"]])
    assert mapped(template, **{"north.xlsx": north, "south.xlsx": south}).invalid == ["1"]
    with pytest.raises(InputError, match="is the same in"):
        mapped(template, **{"north.xlsx": north, "copy.xlsx": north})


@pytest.mark.parametrize(
    "top",
    [
        "id,Before,,After,\n,high,low,high,low",
        ",Before,,After,\nid,high,low,high,low",
        "id,Before,,After,\nid,high,low,high,low",
    ],
)
def test_a_header_of_two_rows_names_a_column_with_its_group(mapped, top):
    sheet = f"{top}\n1,140,90,120,80\n"
    results = mapped("a,{integer(A.Before low)}\nb,{integer(After high)}", A=sheet)
    assert (packets(results), results.problems) == ([{"a": 90, "b": 120}], [])
    assert [loss["column"] for loss in results.losses["unused_columns"]] == ["Before high", "After low"]
    with pytest.raises(InputError, match="more than once"):
        mapped("a,{integer(A.low)}\nb,{integer(After high)}", A=sheet)


def test_an_identifier_with_another_name_on_each_sheet(mapped):
    template = ROOT + "D.INDEX.b.INDEX,{indexed_on(B.Subject)}\nD.INDEX.b.INDEX.id,{single_val(B.id)}"
    results = mapped(template, manifest="identifiers: {b: subject}", A="id\n1\n2\n", B="id,Subject\n1,2\n")
    assert (packets(results), results.problems) == ([{"id": "1"}, {"id": "2", "b": [{"id": "1"}]}], [])


def test_a_sheet_keyed_only_by_its_parents_id(mapped):
    template = ROOT + (
        "D.INDEX.b.INDEX,{indexed_on(B.id)}\nD.INDEX.b.INDEX.c.INDEX,{indexed_on(C.dx)}\n"
        "D.INDEX.b.INDEX.c.INDEX.e.INDEX,{indexed_on(E.tx)}\nD.INDEX.b.INDEX.c.INDEX.e.INDEX.v,{single_val(E.v)}"
    )
    sheets = {"A": "id\n1\n2\n", "B": "id,dx\n1,d1\n2,d2\n1,d3\n2,d3\n", "C": "Title\ndx,tx\nd2,t1\nd9,t2\nd3,t3\n"}
    results = mapped(template, E="tx,v\nt1,x\n", **sheets)
    assert packets(results) == [{"id": "1"}, {"id": "2", "b": [{"c": [{"e": [{"v": "x"}]}]}]}]
    (error,) = results.at("error")
    assert ("several individuals" in error["message"], error["cells"][0]["rows"]) == (True, [5])
    assert {"sheet": "C", "reason": "it matches no parent row", "count": 1, "rows": [4]} in results.losses["lost_rows"]


def test_a_cell_that_reads_like_the_identifier_is_no_header(mapped):
    results = mapped("v,{single_val(state)}", A="id,state,\n1,WA,\n2,ID,a note\n")
    assert packets(results) == [{"v": "WA"}, {"v": "ID"}]


@pytest.mark.parametrize(
    "sheet",
    [
        "1,Ann Example\n2,Bo Example\n",
        "1,Ann Example,ID\n2,Bo Example,WA\n",  # someone from Idaho
        "id,Ann Example,Bo Example\nsex,F,M\n",  # a column for each individual
        "id,1,Ann Example\n1,2,3\n",
    ],
)
def test_no_cell_reaches_a_report_as_a_header(tmp_path, mapped, sheet):
    mapped(ROOT, A="id\n1\n", B=sheet)
    assert "Example" not in everything_in(tmp_path / "out")


def test_an_id_that_lost_its_zeros_is_pointed_out(mapped):
    results = mapped("v,{single_val(v)}\nw,{single_val(w)}", A="id,v\n007,a\n", B="id,w\n7,b\n")
    assert [name for name, _, message in faults(results, "warning") if "zeros" in message] == ["7"]


def test_a_sheet_with_only_its_header_is_pointed_out(mapped):
    results = mapped("v,{single_val(v)}\nw,{single_val(w)}", A="id,v\n1,a\xa0b\n", B="id,w\n")
    assert packets(results) == [{"v": "a b"}]
    assert faults(results, "warning") == [(None, None, "the sheet B has no rows")]
