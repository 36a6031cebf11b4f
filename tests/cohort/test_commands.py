"""The commands as a user runs them: mistakes, logs and checkpoints."""

import json
import signal
from pathlib import Path
from unittest.mock import Mock

import pytest

from heartline.cohort.files import read_json, read_yaml
from heartline.cohort.mapping.manifest import read_manifest
from heartline.common.errors import HeartlineError, InputError
from tests.cohort.helpers import ROOT, everything_in, packets


def events(folder):
    lines = map(json.loads, (folder / "cohort.log").read_text().splitlines())
    return [f"{line['stage']} {line['event']}" for line in lines]


def replace(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_a_bad_cell_gives_status_1_and_every_output(heartline, example, tmp_path):
    replace(example / "sheets/Patients.csv", "30/11/1946", "31/11/1946")
    done = heartline("cohort", "map", example / "mcode.yml", example / "sheets", "--out", "out")
    assert done.returncode == 1
    assert "(sheet Patients, row 3, column Born; mcode.csv line 6)" in done.stderr
    assert len(json.loads((tmp_path / "out/packets.json").read_text())) == 6
    assert json.loads((tmp_path / "out/report.json").read_text())["invalid_individuals"] == ["012"]
    assert "1946" not in done.stdout + done.stderr + (tmp_path / "out/cohort.log").read_text()


def test_an_individual_with_an_error_is_not_stored_as_if_whole(heartline, example, tmp_path):
    replace(example / "sheets/Patients.csv", "Yes,09/10/2021", "Died,31/09/2021")
    assert heartline("cohort", "map", example / "mcode.yml", example / "sheets", "--out", "out").returncode == 1
    refused = heartline("cohort", "load", "out")
    assert refused.returncode == 2
    assert "packet 4: it was mapped with errors" in refused.stderr
    assert "5 added, 0 replaced, 0 unchanged, 1 skipped" in heartline("cohort", "load", "out", "--skip-invalid").stdout
    replace(tmp_path / "out/packets.json", '{"id": "023", "date', '{"id": "023", "deceased": true, "date')
    assert "1 added, 0 replaced, 5 unchanged, 0 skipped" in heartline("cohort", "load", "out").stdout


def test_a_killed_run_goes_on_from_its_checkpoint(heartline, example, tmp_path):
    with (example / "cardio.py").open("a") as functions:
        functions.write("\nimport os\nif os.environ.get('DIE'):\n    sex = lambda _: os.kill(os.getpid(), 9)\n")
    command = "cohort", "map", example / "mcode.yml", example / "sheets", "--out", "out"
    assert heartline(*command, env={"DIE": "1"}).returncode == -signal.SIGKILL
    assert [file.name for file in (tmp_path / "out").glob("[!.]*")] == ["cohort.log"]
    assert heartline(*command).returncode == 0
    assert events(tmp_path / "out") == [
        "extract started",
        "extract finished",
        "map started",
        "extract resumed",
        "map started",
        "map finished",
        "write started",
        "write finished",
    ]
    assert list((tmp_path / ".heartline").rglob("*.jsonl")) == []


@pytest.fixture
def fail_to_write(run_map, monkeypatch):
    def run(*arguments):
        with monkeypatch.context() as patch, pytest.raises(OSError, match="on purpose"):
            patch.setattr("heartline.cohort.results.write_json", Mock(side_effect=OSError("on purpose")))
            run_map(*arguments)

    return run


@pytest.mark.parametrize(
    ("manifest", "changed", "resumed"),
    [
        ("argo.yml", None, ["extract", "map"]),
        ("argo.yml", "argo.csv", ["extract"]),
        ("argo.yml", "sheets/Drugs.csv", []),
        ("records.yml", None, ["extract"]),
    ],
)
def test_a_checkpoint_serves_only_the_inputs_it_came_from(
    example, run_map, fail_to_write, tmp_path, manifest, changed, resumed
):
    fail_to_write(example / manifest, example / "sheets")
    assert events(tmp_path / "out")[-1] == "write failed"
    if changed:
        replace(example / changed, "\n", "\n\n")
    results = run_map(example / manifest, example / "sheets")
    assert [event.split()[0] for event in events(tmp_path / "out") if "resumed" in event] == resumed
    assert results == run_map(example / manifest, example / "sheets")


@pytest.mark.parametrize(
    ("call", "options"),
    [
        ("lookup(A.v, 'codes')", {"manifest": "lookups: {codes: codes.csv}"}),
        ("f.look(A.v)", {"functions": "look = lambda _: open(__file__[:-4] + 'codes.csv').read().split(',')[-1]"}),
    ],
)
def test_a_changed_lookup_file_is_never_answered_from_a_checkpoint(
    mapped, run_map, fail_to_write, tmp_path, call, options
):
    (tmp_path / "codes.csv").write_text("cell,code\na,old")
    mapped(f"v,{{{call}}}", A="id,v\n1,a\n", **options)
    fail_to_write(tmp_path / "manifest.yml", tmp_path / "sheets")
    replace(tmp_path / "codes.csv", "old", "new")
    assert packets(run_map(tmp_path / "manifest.yml", tmp_path / "sheets")) == [{"v": "new"}]


def test_a_checkpoint_keeps_no_column_that_no_rule_reads(mapped, run_map, tmp_path):
    sheets = {
        "A": "id;n;m;name\n1;x;1.200;Ann Example\n1;x;1.200;Bo Example\n2;#REF!;2,5;\n",
        "B": "Cy Example;n\n1;2\n",
    }
    first = mapped(ROOT + "D.INDEX.n,{integer(A.n)}\nD.INDEX.m,{floating(A.m)}", **sheets)
    assert "#REF!" in everything_in(tmp_path / ".heartline")
    assert "Example" not in everything_in(tmp_path / ".heartline")
    assert run_map(tmp_path / "manifest.yml", tmp_path / "sheets") == first
    assert "extract resumed" in events(tmp_path / "out")
    replace(tmp_path / "template.csv", "integer(A.n)", "single_val(A.name)")
    assert packets(run_map(tmp_path / "manifest.yml", tmp_path / "sheets"))[0]["n"] == "Ann Example"


def test_a_function_that_looks_at_every_column_gets_the_sheets_afresh(mapped):
    mapped("v,{f.look(A.v)}", functions="look = lambda _: 1 / 0", A="id,v,w\n1,a,b\n")
    look = "import mappings\nlook = lambda _: mappings.INDEXED_DATA['data']['A']['1']['w']"
    assert packets(mapped("v,{f.look(A.v)}", functions=look, A="id,v,w\n1,a,b\n")) == [{"v": ["b"]}]


def test_results_leave_a_strangers_files_alone(example, run_map, tmp_path):
    (tmp_path / "out").mkdir()
    theirs = {"report.json": '{"files": ["notes.txt"]}', "notes.txt": "mine", "patients.csv": "Id\n1\n"}
    for name, text in theirs.items():
        (tmp_path / "out" / name).write_text(text)
    for manifest in ("records.yml", "mcode.yml"):
        with pytest.raises(InputError, match="did not make"):
            run_map(example / manifest, example / "sheets")
    assert {file.name: file.read_text() for file in (tmp_path / "out").iterdir()} == theirs


def test_a_workbook_on_a_full_disk_gets_one_message(example, run_map, tmp_path, monkeypatch):
    write = Path.write_bytes
    monkeypatch.setattr(
        Path, "write_bytes", lambda file, data: write(Path("/dev/full") if file.suffix == ".xlsx" else file, data)
    )
    with pytest.raises(HeartlineError, match="is full"):
        run_map(example / "mcode.yml", example / "sheets", workbook=tmp_path / "one.xlsx")


@pytest.mark.parametrize("depth", [150, 100_000])
@pytest.mark.parametrize("read", [read_json, read_yaml, read_manifest])
def test_deep_nesting_gets_one_message(tmp_path, read, depth):
    (tmp_path / "deep").write_text('{"a": ' + "[" * depth + "]" * depth + "}")
    with pytest.raises(InputError, match=r"nested more than 100 levels|nesting depth"):
        read(tmp_path / "deep")


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("mcode.yml", "identifier", "identifer", "'identifier' is required"),
        ("mcode.yml", "DMY", "[DMY", r"mcode\.yml, line \d+ is not valid YAML"),
        ("mcode.yml", "DMY", "DM", "'date_format' must be an order"),
        ("mcode.yml", "mcode.csv", "gone.csv", r"gone\.csv cannot be read"),
        ("mcode.yml", "- cardio", "- gone", r"gone\.py cannot be read"),
        ("mcode.yml", "schema: mcode", "schema: gone.yml", r"gone\.yml is not mcode, argo"),
        ("mcode.yml", "schema: mcode", "schema: https://example.invalid/api.yml", "pass --schema FILE"),
        ("mcode.yml", "schema: mcode", "schema: argo\ndictionary: sheets", r"no schemas/donor\.json"),
        ("cardio.py", "import mappings", "import mapings", r"cardio\.py, line 3 .* No module named 'mapings'"),
        ("cardio.py", "def sex(columns):", "def sex(columns)", r"SyntaxError.*line \d+"),
    ],
)
def test_a_mistake_leaves_earlier_results_whole(example, run_map, tmp_path, file, old, new, message):
    run_map(example / "mcode.yml", example / "sheets")
    before = {file: file.read_bytes() for file in (tmp_path / "out").glob("[!.]*.json")}
    replace(example / file, old, new)
    with pytest.raises(InputError, match=message):
        run_map(example / "mcode.yml", example / "sheets")
    assert {file: file.read_bytes() for file in before} == before


def test_a_damaged_workbook_gets_one_line(heartline, example, run_map, tmp_path):
    book = tmp_path / "book.xlsx"
    run_map(example / "mcode.yml", example / "sheets", workbook=book)
    book.write_bytes(book.read_bytes()[:2000])
    done = heartline("cohort", "map", example / "mcode.yml", "book.xlsx", "--out", "out")
    assert (done.returncode, done.stderr) == (
        2,
        "Error: book.xlsx is damaged or is not a workbook. Open it and save it again.\n",
    )


def test_results_never_replace_an_input(example, run_map, tmp_path):
    (example / "sheets").rename(tmp_path / "out")
    with pytest.raises(InputError, match="is an input"):
        run_map(example / "records.yml", tmp_path / "out")
    (tmp_path / "out/Patients.csv").rename(tmp_path / "out/patients.csv")
    with pytest.raises(InputError, match="which this command reads"):
        run_map(example / "records.yml", *(tmp_path / "out").glob("*.csv"))


def test_a_blank_template_never_replaces_a_file(heartline, tmp_path):
    assert heartline("cohort", "template", "mcode", "--out", "t.csv").returncode == 0
    assert "DONOR.INDEX.cancer_condition.INDEX.code*+,\n" in (tmp_path / "t.csv").read_text()
    assert heartline("cohort", "template", "argo", "--out", "t.csv").returncode == 2
