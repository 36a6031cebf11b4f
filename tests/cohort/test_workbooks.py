"""What a spreadsheet does to cells, in every workbook format."""

import random
import tracemalloc
from datetime import date, datetime, time
from zipfile import ZIP_DEFLATED, ZipFile

import openpyxl
import pytest
import xlsxwriter
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from heartline.cohort.sheets import workbooks
from heartline.cohort.sheets.cells import Spoilt
from heartline.cohort.sheets.workbooks import read_workbook
from heartline.cohort.sheets.workbooks.display import EPOCH, displayer
from heartline.common.errors import InputError
from tests.cohort.helpers import ROOT, faults, packets
from tests.cohort.workbook_files import UNCALCULATED, Corrected, Error, Struck, days, write_workbook

APRIL, JANUARY = days(2020, 4, 1), days(2020, 1, 1)


@pytest.fixture(params=["xlsx", "xls", "xlsb", "ods"])
def name(request):
    return f"book.{request.param}"


@pytest.fixture
def map_rows(mapped, name):
    def run(template, rows, merged=()):
        cells = {(y, x): cell for y, row in enumerate(rows) for x, cell in enumerate(row) if cell is not None}
        return mapped(template, **{name: lambda file: write_workbook(file, cells, merged)})

    return run


@pytest.fixture
def read_column(map_rows):
    """What a rule reads from each cell. None stands for an error."""

    def read(*cells):
        results = map_rows("v,{single_val(v)}", [["id", "v"], *([f"P{n:02}", cell] for n, cell in enumerate(cells))])
        values = [packet.get("v") for packet in packets(results)]
        assert len(results.invalid) == values.count(None)
        return values

    return read


def test_cells_read_as_they_were_typed(read_column):
    shown = {"007": "007", "2": 2.0, "0.3": 0.1 + 0.2, "True": True, "0.0000001": 1e-7, "-5": -5}
    shown |= {"012": (12, "000"), "250.10": (250.1, "0.00"), "174.0": (174, "0.0"), "1.234": (1.234, "0.0")}
    shown |= {"1200": (1200, "#,##0"), "2020-04-01": (APRIL, "dd/mm/yyyy")}
    assert read_column(*shown.values()) == list(shown)
    assert read_column((0.9, "0%"), 90, (0.075, "0.0%")) == ["90%", "90", "7.5%"]


def test_the_day_that_a_spreadsheet_adds_to_a_typed_month_is_left_out(read_column):
    cells = (APRIL, "mmm-yy"), (APRIL, "[$-409]mmmm\\ yyyy;@"), (JANUARY, "yyyy"), (APRIL, "dd/mm/yyyy")
    assert read_column(*cells) == ["2020-04", "2020-04", "2020", "2020-04-01"]
    assert read_column((APRIL, "mmm-yy"), (APRIL + 24, "mmm-yy")) == ["2020-04", "2020-04"]


def test_what_a_spreadsheet_made_up_is_an_error(read_column):
    full = "dd/mm/yyyy"
    assert read_column((APRIL, full), (2019, full), (0, full), (2019, "yyyy")) == ["2020-04-01", None, None, None]
    assert read_column("many", (APRIL, "d-mmm"), 1.23456789012345e18) == ["many", None, None]
    assert read_column("0/12", (APRIL, full), (days(1945, 3, 1), "mmm-yy")) == ["0/12", None, None]
    # Among others born in those years, 1905 is a year of birth.
    assert read_column((days(1905, 7, 11), full), (days(1909, 1, 20), full)) == ["1905-07-11", "1909-01-20"]


def test_a_copy_of_the_sheets_does_not_make_a_made_up_date_good(read_column, run_map, tmp_path):
    read_column((2019, "dd/mm/yyyy"))
    run_map(tmp_path / "manifest.yml", tmp_path / "sheets", workbook=tmp_path / "one.xlsx")
    assert run_map(tmp_path / "manifest.yml", tmp_path / "one.xlsx").invalid == ["P00"]


def test_an_error_cell_is_no_value_and_no_individual(map_rows):
    rows = [["id", "v", "w"], ["A", Error("#N/A")], ["B", "II", Error("#DIV/0!")], [Error("#REF!"), "I"]]
    results = map_rows(ROOT + "D.INDEX.v,{single_val(A.v)}", rows)
    assert packets(results) == [{"id": "A"}, {"id": "B", "v": "II"}]
    assert sorted(error["cells"][0]["rows"] for error in results.at("error")) == [[2], [4]]


def test_what_a_spreadsheet_spoilt_before_it_saved_a_csv_file(mapped):
    sheet = "id,v\n1,#N/A\n2,12-Mar\n3,Mar-45\n4,#####\n5,0/12\n6,#1\n1.23457E+11,a\n"
    results = mapped("v,{single_val(v)}", A=sheet)
    assert (results.invalid, len(results.at("error"))) == (["1", "2", "3", "4"], 5)
    assert "1" not in mapped("v,{single_val(v)}", manifest='missing: ["#N/A"]', A=sheet).invalid


def test_dates_of_which_a_spreadsheet_has_swapped_some_are_refused(read_column):
    swapped = days(2020, 3, 4), "mm-dd-yy"
    with pytest.raises(InputError, match="swapped day and month"):
        read_column(swapped, "25/04/2020")
    with pytest.raises(InputError, match="swapped day and month"):  # Someone has typed a later date, and an early text.
        read_column(*[swapped] * 8, *["25/04/2020"] * 12, (days(2020, 5, 20), "mm-dd-yy"), "03/04/2020")
    later = days(2020, 3, 14), "mm-dd-yy"
    assert read_column(swapped, "25/04/2020", later) == ["2020-03-04", "25/04/2020", "2020-03-14"]


@pytest.mark.parametrize("name", ["book.xlsx", "book.xls", "book.ods"])  # An .xlsb has no way to leave a result out.
def test_a_formula_that_was_never_calculated_is_no_blank_and_no_zero(read_column):
    with pytest.raises(InputError, match="column v of the sheet A has a formula with no saved result, in row 3"):
        read_column(1, UNCALCULATED)


def test_a_formula_gives_its_saved_result(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        tab = book.add_worksheet()
        tab.write_formula(0, 0, "=1+1", value=2)
        tab.write_formula(0, 1, '="a"', value="a")
    assert read_workbook(tmp_path / "a.xlsx")[0].rows == {1: ["2", "a"]}


def test_a_saved_result_of_zero_is_read(shared, run_map):
    folder = shared / "faults/sheets/formula-zero"
    assert [packet["n"] for packet in packets(run_map(folder / "m.yml", folder / "in.xlsx"))] == [0, 2]


def test_what_is_struck_out_or_hidden(mapped, name):
    rows = [["id", "v"], ["A", 1], ["B", 2], [Struck("C"), Struck("3")], ["D", Struck("4")], ["E", Corrected("46")]]
    cells = {(y, x): cell for y, row in enumerate(rows) for x, cell in enumerate(row)}
    template = ROOT + "D.INDEX.v,{integer(A.v)}"
    results = mapped(template, **{name: lambda file: write_workbook(file, cells, hidden_rows=[2])})
    assert packets(results) == [{"id": "A", "v": 1}, {"id": "B", "v": 2}, {"id": "D"}, {"id": "E"}]
    assert [message[:13] for *_, message in faults(results)] == ["is struck out", "has struck-ou"]
    assert [warning["cells"][0]["rows"] for warning in results.at("warning")] == [[3], [4]]


def test_a_hidden_sheet_or_column_that_rules_read_is_named(mapped):
    def write(file):
        book = openpyxl.Workbook()
        tab = book.create_sheet("A")
        tab.append(["id", "v", "w"])
        tab.append(["7", 1, 2])
        tab["A2"].number_format = '"CA-"@'
        tab.sheet_state = "hidden"
        tab.column_dimensions["B"].hidden = tab.column_dimensions["C"].hidden = True
        book.save(file)

    results = mapped(ROOT + "D.INDEX.v,{integer(A.v)}", **{"book.xlsx": write})
    assert packets(results) == [{"id": "CA-7", "v": 1}]
    assert [message[:12] for *_, message in faults(results, "warning")] == ["the sheet A ", "the column v"]


def test_text_that_is_named_like_a_workbook(mapped):
    assert packets(mapped(ROOT, **{"A.xls": "id\tv\n1\t2\n"})) == [{"id": "1"}]
    with pytest.raises(InputError, match="is a web page"):
        mapped(ROOT, **{"A.xls": "<html><table></table></html>"})


def test_merged_cells(map_rows):
    rows = [["id", "Pressure"], [None, "high", "low"], ["P1", 120, 80], [None, 130, 85], ["Arm B"], ["P2", 99]]
    rows.append(["P3", "not done"])
    merged = [(0, 0, 1, 0), (0, 1, 0, 2), (2, 0, 3, 0), (4, 0, 4, 2), (5, 1, 5, 2), (6, 1, 6, 2)]
    results = map_rows("high,{list_val(high)}\nlow,{list_val(Pressure low)}", rows, merged)
    assert packets(results) == [
        {"high": ["120", "130"], "low": ["80", "85"]},
        {"high": ["99"]},
        {"high": ["not done"], "low": ["not done"]},
    ]
    assert [fault[:2] for fault in faults(results)] == [("P2", "low")]


def test_a_banner_merged_across_the_identifier(map_rows):
    results = map_rows(ROOT, [["site", "id"], ["Controls"], ["North", "P1"]], [(1, 0, 1, 1)])
    assert (packets(results), faults(results)) == ([{"id": "P1"}], [])


@pytest.mark.parametrize("stray", [" ", "x"])
def test_a_stray_far_off_cell_costs_nothing(tmp_path, name, stray):
    far = (65535, 255) if name.endswith("xls") else (1048575, 16383)
    write_workbook(tmp_path / name, {(0, 0): "id", (1, 0): 1, far: stray})
    tracemalloc.start()
    (tab,) = read_workbook(tmp_path / name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert tab.rows == ({1: ["id"], 2: ["1"]} if stray == " " else {1: ["id", ""], 2: ["1", ""], far[0] + 1: ["", "x"]})
    assert peak < 30 * 2**20


def test_a_workbook_past_the_limit_is_refused(tmp_path, name, monkeypatch):
    write_workbook(tmp_path / name, {(0, 0): "x" * 30_000})
    monkeypatch.setattr(workbooks, "MOST_BYTES", 20_000)
    with pytest.raises(InputError, match="too large"):
        read_workbook(tmp_path / name)


def test_a_few_bytes_that_repeat_a_cell_without_end_are_refused(tmp_path):
    write_workbook(file := tmp_path / "a.ods", {(0, 0): "x"})
    with ZipFile(file) as archive:
        content = archive.read("content.xml").replace(b"-row>", b'-row table:number-rows-repeated="999999999">', 1)
    with ZipFile(file, "w", ZIP_DEFLATED) as archive:
        archive.writestr("content.xml", content)
    with pytest.raises(InputError, match="too large"):
        read_workbook(file)


def test_any_damage_gives_cells_or_one_message(tmp_path, name):
    write_workbook(
        file := tmp_path / name, {(0, 0): "id", (1, 0): (7, "000"), (1, 1): (APRIL, "mmm-yy")}, [(1, 0, 2, 0)]
    )
    chance, whole, refused = random.Random(0), file.read_bytes(), 0

    def damaged(data):
        at = chance.randrange(len(data))
        return data[:at] + chance.choice([b"", bytes([chance.randrange(256)]) + data[at + 1 :]])

    for _ in range(60):
        file.write_bytes(whole)
        if name.endswith("xls") or chance.random() < 0.3:
            file.write_bytes(damaged(whole))
        else:
            with ZipFile(file) as archive:
                parts = {part: archive.read(part) for part in archive.namelist()}
            chosen = chance.choice(list(parts))
            with ZipFile(file, "w") as archive:
                for part, data in parts.items():
                    archive.writestr(part, damaged(data) if part == chosen else data)
        try:
            read_workbook(file)
        except InputError:
            refused += 1
    assert refused > 10


@pytest.mark.parametrize("options", [{}, {"epoch": CALENDAR_MAC_1904}, {"iso_dates": True}])
def test_each_way_to_store_a_date(tmp_path, options):
    book = openpyxl.Workbook()
    for key, value in options.items():
        setattr(book, key, value)
    book.active.append([date(2020, 4, 3), datetime(2020, 4, 3, 9, 30), time(9, 30)])
    book.save(tmp_path / "a.xlsx")
    assert read_workbook(tmp_path / "a.xlsx")[0].rows == {1: ["2020-04-03", "2020-04-03 09:30:00", "9:30:00"]}


@pytest.mark.parametrize(
    ("code", "number", "text"),
    [
        ('"P"000', 7, "P007"),
        ("000\\-00", 1234, "012-34"),
        ("000.00", 38.1, "038.10"),
        ('0.0" kg"', 70, "70.0 kg"),
        ('"$"#,##0.00_);[Red]("$"#,##0.00)', -1200.5, "$-1200.50"),
        ("#,##0_);[Red](#,##0)", -1200, "-1200"),
        ('_(* #,##0.00_);_(* \\(#,##0.00\\);_(* "-"??_);_(@_)', -2.5, "-2.50"),
        ('_(* #,##0_);_(* \\(#,##0\\);_(* "-"??_);_(@_)', 0, "0"),
        ('0;-0;"-"', 0, "0"),
        ('"CA-01-"000', 7, "CA-01-007"),
        ('000"-B"', 7, "007-B"),
        ("###\\-###", 123456, "123-456"),
        ('"CA-"General', 7, "CA-7"),
        ('"<"0.0', 0.1, "<0.1"),
        ('[<0.1]"<0.1";0.0', 0.03, "<0.1"),
        ('[<0.1]"<0.1";0.0', 4, "4.0"),
        ('[=1]"Male";[=2]"Female";General', 2, "Female"),
        ('0;"<"0;"ND"', -5, "<5"),
        ('0;"<"0;"ND"', 0, "ND"),
        ('0.0,"k"', 1500, "1.5k"),
        ('"<"yyyy-mm-dd', APRIL, "< 2020-04-01"),
        ('d" de "mmmm" de "yyyy', APRIL, "2020-04-01"),
        (";;;", 5, None),
        ("0.00E+00", 1500000, "1.5E+6"),
        ("h:mm", 80 / 1440, "1:20"),
        ('0 "days"', 12, "12 days"),
        ("General", 1234.5, "1234.5"),
        ("# ?/?", 0.25, None),
        ("yyyy-mm-dd", 20200425, None),
    ],
)
def test_number_formats(code, number, text):
    cell = displayer(code, EPOCH)(float(number))
    assert (None if isinstance(cell, Spoilt) else cell) == text


def test_struck_out_text_in_a_lookup_file_is_refused(mapped, tmp_path):
    write_workbook(tmp_path / "t.xlsx", {(0, 0): "cell", (0, 1): "code", (1, 0): "a", (1, 1): Corrected("46")})
    with pytest.raises(InputError, match="row 2: a cell has struck-out text"):
        mapped("v,{lookup(v, t)}", manifest="lookups: {t: t.xlsx}", A="id,v\n1,a\n")
