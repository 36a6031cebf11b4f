"""Templates, function files, errors and the loss report."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from heartline.common.errors import InputError
from tests.cohort.helpers import ROOT, everything_in, faults, packets


def test_an_error_names_its_cell_and_rule_and_stops_nobody_else(mapped):
    template = ROOT + "D.INDEX.b.INDEX,{indexed_on(B.id)}\nD.INDEX.b.INDEX.n,{integer(B.n)}"
    results = mapped(template, A="id\n1\n2\n", B="Title\nid,n\n1,3\n\n1,3.9\n2,4\n")
    assert packets(results) == [{"id": "1", "b": [{"n": 3}]}, {"id": "2", "b": [{"n": 4}]}]
    assert results.at("error") == [
        {
            "level": "error",
            "message": "is not a whole number",
            "individual": "1",
            "field": "b.1.n",
            "rule": "template.csv line 4",
            "cells": [{"sheet": "B", "rows": [5], "columns": ["n"]}],
        }
    ]


def test_a_target_s_error_is_traced_to_its_cell(mapped):
    template = "id,{single_val(id)}\nsubject.id,{single_val(id)}\nsubject.sex,{single_val(sex)}"
    (error,) = mapped(template, schema="mcode", A="id,sex\n1,MALE\n2,Woman\n").at("error")
    assert (error["rule"], error["cells"]) == ("template.csv line 3", [{"sheet": "A", "rows": [3], "columns": ["sex"]}])


@pytest.mark.parametrize("argument", ["A.nope", "Nope.v", "nope"])
@pytest.mark.parametrize("start", ["id,{single_val(id)}\n", ROOT + "D.INDEX."])
def test_an_absent_column_is_a_warning_unless_the_rule_is_required(mapped, start, argument):
    results = mapped(f"{start}v,{{single_val({argument})}}", A="id,v\n1,a\n")
    assert (packets(results), faults(results)) == ([{"id": "1"}], [])
    assert faults(results, "warning")[0][2].startswith(f"no sheet has {argument}")
    with pytest.raises(InputError, match=f"required, but no sheet has {argument}"):
        mapped(f"{start}v*,{{single_val({argument})}}", A="id,v\n1,a\n")


def test_a_required_field_of_a_list_whose_sheet_is_absent(mapped):
    template = ROOT + "D.INDEX.b.INDEX,{indexed_on(Gone.id)}\nD.INDEX.b.INDEX.v*,{single_val(Gone.v)}"
    with pytest.raises(InputError, match=r"line 4: .* is required, but no sheet has Gone\.id"):
        mapped(template, A="id\n1\n")
    for lenient in (template.replace("*", ""), template.replace("Gone.id", "NONE")):
        assert packets(mapped(lenient, A="id\n1\n")) == [{"id": "1"}]


def test_a_row_under_two_parents_is_pointed_out(mapped):
    template = ROOT + (
        "D.INDEX.b.INDEX,{indexed_on(B.id)}\n"
        "D.INDEX.b.INDEX.c.INDEX,{indexed_on(C.key)}\nD.INDEX.b.INDEX.c.INDEX.dose,{integer(C.dose)}"
    )
    results = mapped(template, A="id\n1\n", B="id,key,side\n1,a,left\n1,a,right\n", C="id,key,dose\n1,a,5\n")
    assert packets(results) == [{"id": "1", "b": [{"c": [{"dose": 5}]}] * 2}]
    (warning,) = results.at("warning")
    assert "several parent rows" in warning["message"]
    assert warning["cells"] == [{"sheet": "C", "rows": [2], "columns": ["key"]}]


def test_a_key_beside_a_0_list_is_not_dropped_in_silence(mapped):
    results = mapped("a.0,{single_val(v)}\na.1,{single_val(w)}", A="id,v,w\n1,a,b\n")
    assert [field for _, field, _ in faults(results, "warning")] == ["a.1"]
    assert results.losses["unused_columns"] == [{"sheet": "A", "column": "w", "values": 1}]


def test_a_function_file_imports_an_earlier_one_and_hides_no_library(tmp_path, mapped, run_map):
    mapped("v,{f.look(v)}", functions="look = len", A="id,v\n1,a\n")
    (tmp_path / "cohort_codes.py").write_text("CODE = [5]")
    (tmp_path / "json.py").write_text("")
    (tmp_path / "f.py").write_text("import cohort_codes, json\nlook = lambda _: json.dumps(cohort_codes.CODE)")
    manifest = tmp_path / "manifest.yml"
    manifest.write_text(manifest.read_text().replace("[f]", "[cohort_codes, json, f]"))
    assert packets(run_map(manifest, tmp_path / "sheets")) == [{"v": "[5]"}]


def test_the_marks_are_enforced(mapped):
    template = "v*,{single_val(v)}\nterm+,{single_val(w)}\ngood+,{ontology_placeholder(w)}\nhalf+.id,{single_val(w)}"
    results = mapped(template, A="id,v,w\n1,,\n2,a,b\n3,a,\n")
    assert [fault[:2] for fault in faults(results)] == [("1", "v"), ("2", "term"), ("2", "half")]


def test_a_required_field_of_a_part_that_someone_lacks_is_not_missing(mapped):
    template = "id,{single_val(A.id)}\ndrugs.0.name*,{single_val(B.name)}"
    results = mapped(template, A="id\n1\n2\n", B="id,name,dose\n2,,5\n")
    assert [fault[:2] for fault in faults(results)] == [("2", "drugs.0.name")]


def test_the_loss_report(mapped):
    template = ROOT + (
        "D.INDEX.dx.INDEX,{indexed_on(B.id)}\nD.INDEX.dx.INDEX.dx,{single_val(B.dx, B.ignored)}\n"
        "D.INDEX.dx.INDEX.tx.INDEX,{indexed_on(C.dx)}\nD.INDEX.dx.INDEX.tx.INDEX.tx,{single_val(C.tx)}"
    )
    results = mapped(
        template,
        A="id,name\n1,Ann\n1,Ann\n",
        B="id,dx,ignored\n1,d1,x\n9,d9,\n,d0,y\n",
        C="id,dx,tx\n1,d1,t1\n1,typo,t2\n1,,t3\n1,d1,\n",
        D="id,v\n1,a\n",
        Notes="Read me\nfirst\n",
    )
    assert packets(results) == [{"id": "1", "dx": [{"dx": "d1", "tx": [{"tx": "t1"}]}]}]
    assert [tuple(loss.values()) for loss in results.losses["unused_columns"]] == [
        ("A", "name", 2),
        ("B", "ignored", 2),
        ("D", "v", 1),
        ("Notes", "(column A)", 1),
    ]
    assert [(loss["sheet"], loss["reason"], loss["rows"]) for loss in results.losses["lost_rows"]] == [
        ("A", "the individual already has a row on this sheet", [3]),
        ("B", "it has no identifier", [4]),
        ("B", "the sheet A gives no packet for its individual", [3]),
        ("C", "it matches no parent row", [3, 4]),
        ("C", "no rule gave a value for it", [5]),
        ("D", "no rule reads the sheet", [2]),
        ("Notes", "the sheet has no identifier column", [2]),
    ]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.sampled_from(["1", "2", "9", ""]), st.sampled_from(["a", "b", ""])), max_size=30))
def test_every_row_is_in_a_packet_in_its_order_or_in_the_loss_report(mapped, rows):
    template = ROOT + (
        "D.INDEX.b.INDEX,{indexed_on(B.id)}\nD.INDEX.b.INDEX.key,{single_val(B.key)}\n"
        "D.INDEX.b.INDEX.c.INDEX,{indexed_on(C.key)}\nD.INDEX.b.INDEX.c.INDEX.row,{integer(C.row)}"
    )
    text = "id,key,row\n" + "".join(f"{name},{key},{number}\n" for number, (name, key) in enumerate(rows, 2))
    results = mapped(template, A="id\n1\n2\n", B="id,key\n1,a\n1,b\n2,a\n", C=text)
    lists = [[c["row"] for c in b.get("c", [])] for packet in packets(results) for b in packet["b"]]
    lists += [loss["rows"] for loss in results.losses["lost_rows"]]
    assert all(numbers == sorted(numbers) for numbers in lists)
    assert sorted(number for numbers in lists for number in numbers) == list(range(2, len(rows) + 2))


def test_a_function_that_raises_shows_its_line_and_not_the_cell(tmp_path, mapped):
    functions = "import mappings\n\ndef number(columns):\n    return int(mappings.single_val(columns))"
    results = mapped("n,{f.number(v)}", functions=functions, A="id,v\n1,Ann Example\n2,5\n")
    assert faults(results) == [("1", "n", "its function raised ValueError at f.py line 4")]
    assert packets(results) == [{}, {"n": 5}]
    assert "Ann" not in everything_in(tmp_path / "out")


@pytest.mark.parametrize("body", ["float('nan')", "{1, 2}", "exit(0)", "chr(0xD800)"])
def test_a_result_that_json_cannot_hold_is_an_error(tmp_path, mapped, body):
    assert mapped("n,{f.bad(v)}", functions=f"bad = lambda columns: {body}", A="id,v\n1,a\n").invalid == ["1"]
    assert json.loads((tmp_path / "out/packets.json").read_text()) == [{}]


def test_function_files_see_what_candig_gave_them(mapped):
    functions = """
from clinical_etl import mappings as m

def look(columns):
    m._info("quiet")
    m._warn("loud", columns)
    data = m.INDEXED_DATA["data"]
    return [m.IDENTIFIER, m.IDENTIFIER_FIELD, m.DATE_FORMAT, m._single_map(columns, "v"), m._parse_date("03/04/2020"),
            data["A"][m.IDENTIFIER]["v"], data["CALCULATED"][m.IDENTIFIER]["id"]]

def upper(columns):
    index = m.indexed_on(columns)
    return index | {"values": [value.upper() for value in index["values"]]}
"""
    template = ROOT + (
        "D.INDEX.seen,{f.look(A.v)}\nD.INDEX.b.INDEX,{f.upper(B.v)}\nD.INDEX.b.INDEX.v,{single_val(B.v)}\n"
    )
    results = mapped(template, manifest="date_format: DMY", functions=functions, A="id,v\n1,X\n", B="id,v\n1,x\n")
    assert packets(results) == [
        {"id": "1", "seen": ["1", "id", "DMY", "X", "2020-04", ["X"], ["1"]], "b": [{"v": "X"}]}
    ]
    assert faults(results, "warning") == [("1", "seen", "loud")]


def test_a_blank_reads_nan_in_older_function_files_and_reaches_no_packet(mapped):
    functions = "import mappings\nlook = lambda c: [mappings.single_val(c).upper(), mappings.single_val(c)]"
    results = mapped("v,{f.look(v)}", functions=functions, A="id,v\n1,\n2,nan\n")
    assert packets(results) == [{"v": ["NAN", None]}, {"v": ["NAN", "nan"]}]


def test_the_manifest_can_name_missing_markers(mapped):
    assert packets(mapped("v,{single_val(v)}", manifest="missing: [NA]", A="id,v\n1,NA\n2,None\n")) == [
        {},
        {"v": "None"},
    ]


def test_cells_are_never_run(tmp_path, mapped):
    code = f"[open('{tmp_path}/ran'; 'w')]"
    assert packets(mapped("v,{flat_list_val(v)}", A=f"id,v\n1,{code}\n")) == [{"v": [code]}]


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("v,{single_vall(v)}", "line 1: there is no function single_vall. Did you mean single_val"),
        ("v,{eval(v)}", "no function eval"),
        ("v,{mappings._text(v)}", "no function"),
        ("v,{os.system(v)}", "os is not among the manifest's 'functions'"),
        ("# note\nv,{single_val(v)", "line 2: the call is malformed"),
        ("v,{single_val()}", "malformed"),
        ("v {single_val(v)}", "a comma must stand between"),
        ("a..b,{single_val(v)}", "empty part"),
        ("v,\n", "has no rule"),
        pytest.param("a." * 2000 + "v,{single_val(v)}", "more than 50 parts", id="deep"),
        ("D.INDEX.v,{single_val(v)}", "'D.INDEX, .* must come first"),
        (ROOT + "v,{single_val(v)}", "line 3: with INDEX, every path"),
        ("D.INDEX,{indexed_on(Z.id)}", "no sheet has Z.id"),
    ],
)
def test_a_bad_rule_is_refused_by_its_line(mapped, template, message):
    with pytest.raises(InputError, match=message):
        mapped(template, A="id,v\n1,a\n")


def test_a_template_saved_by_a_spreadsheet(mapped):
    template = '\ufeff"## a, b";;\r\n;;\r\nv;"{concat_vals(A.v; ""A"".""w (kg)"")}";;\r\n'
    assert packets(mapped(template, A="id,v,w (kg)\n1,a,b\n")) == [{"v": "a_b"}]


def test_intervals_from_a_date_without_a_day_have_no_days(mapped):
    template = ROOT + "D.INDEX.when,{date_interval(A.v)}"
    manifest = "reference_date: earliest_date(A.resolution, A.start)"
    sheet = "id,resolution,start,v\n1,day,2020-01-31,2020-03\n2,day,2020-01-31,2021\n3,day,,2020-03-01\n"
    results = mapped(template, manifest=manifest, A=sheet)
    assert [packet.get("when") for packet in packets(results)] == [{"month_interval": 2}, None, None]
    assert results.invalid == ["2", "3"]


def test_a_sheet_that_gives_only_its_identifier_is_lost(mapped):
    results = mapped("id,{single_val(id)}\nv,{single_val(v)}", A="id,v\n1,a\n", B="id,w\n1,b\n")
    assert results.losses["lost_rows"] == [{"sheet": "B", "reason": "no rule reads the sheet", "count": 1, "rows": [2]}]


def test_rows_that_only_an_empty_list_would_read_are_lost(mapped):
    template = ROOT + "D.INDEX.b.INDEX,{indexed_on(B.id)}\nD.INDEX.b.INDEX.v,{single_val(C.v)}"
    results = mapped(template, A="id\n1\n2\n", B="id\n1\n", C="id,v\n1,a\n2,b\n")
    assert [(loss["sheet"], loss["rows"]) for loss in results.losses["lost_rows"]] == [("C", [3])]
