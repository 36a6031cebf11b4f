"""CanDIG's own outputs. Where we differ, the right value stands here, under the defect's name."""

import json
import re
import shutil
from collections import Counter

import pytest

from heartline.cohort.mapping.context import BLANK, context
from tests.cohort.helpers import faults, packets, table

FUNCTIONS = {
    "COHORT": """
import mappings

def sex(columns):
    return {"Male": "MALE", "Female": "FEMALE"}.get(mappings.single_val(columns), "UNKNOWN_SEX")

def vital_signs_node(columns):
    names = {"PRSN_WT_VAL": "weight", "PRSN_HT_VAL": "height", "SYST_BP_VAL_RAW": "systolic_blood_pressure"}
    cells = {names[column]: mappings.single_val({column: columns[column]}) for column in columns}
    return {name: cell for name, cell in cells.items() if mappings.is_null(cell) is False} or None
""",
    "testmap": "import clinical_etl.mappings\nfake_map = lambda columns: 'test string'",
    "map_function": """
import ast
from clinical_etl import mappings

def self(columns):
    cell = mappings.single_val(columns)
    return None if mappings._is_null(cell) else ast.literal_eval(cell)
""",
}


@pytest.fixture
def case(shared, tmp_path, run_map):
    """Map a case with its manifest and template unchanged. Gives our results, and a reader of CanDIG's."""

    def run(name, sheets):
        source = shared / "cohort" / "cases" / name
        folder = shutil.copytree(source / "input", tmp_path / "case", copy_function=shutil.copyfile)
        folder.chmod(0o700)
        for module, text in FUNCTIONS.items():
            (folder / f"{module}.py").write_text(text)
        schema = str(shared / "cohort/schemas/katsu-moh-v3/openapi.yml") if name.startswith("moh") else None
        results = run_map(folder / "manifest.yml", folder / sheets, schema=schema)
        return results, lambda ending: json.loads(next(source.glob(f"expected/*{ending}.json")).read_text())

    return run


def unordered(value):
    if isinstance(value, list):
        return sorted(map(unordered, value), key=lambda item: json.dumps(item, sort_keys=True))
    return {key: unordered(item) for key, item in value.items()} if isinstance(value, dict) else value


def test_the_articles_mapping(case):
    results, expected = case("blog-2022", "data")
    assert json.dumps(packets(results)) == json.dumps(expected("map"))
    assert faults(results) == []


def test_the_built_ins_on_a_workbook(case):
    results, expected = case("builtins-2022", "pytest_data_v2.xlsx")
    wanted = expected("map")
    # A blank is not the word "nan".
    del wanted[3]["single"]
    wanted[3] |= {"list": [None], "flat": []}
    assert packets(results) == wanted

    sheets = expected("indexed")["data"]
    for sheet in ("Diagnosis", "Treatment"):
        for name, columns in sheets[sheet].items():
            for column in columns.keys() - {"Subject"}:
                # CanDIG lost the answer "N/A".
                cells = [BLANK if cell == "N/A" else cell for cell in context.data[sheet][name][column]]
                assert cells == columns[column]


# How CanDIG words a finding, and the field that we report it on.
FIELDS = {
    r"Treatment type Systemic": "systemic_therapies",
    r"Treatment type Radiation": "radiations",
    r"Treatment type Surgery": "surgeries",
    r"Treatment start cannot": "treatment_start_date",
    r"Systemic therapy start": "start_date",
    r"Systemic therapy end": "end_date",
    r"Either (\w+)": r"\1",
    r"earlier than (treatment_end_date)": r"\1",
    r"(\w+): '.*' is not valid": r"\1",
    r"(\w+) (is required|required|cannot be)": r"\1",
}


def their_findings(messages):
    def field(message):
        return next(found.expand(name) for words, name in FIELDS.items() if (found := re.search(words, message)))

    return Counter((re.match(r"\w+", message)[0], field(message)) for message in messages)


def our_findings(results, level):
    return Counter((name, field.split(".")[-1]) for name, field, _ in faults(results, level) if name and field)


@pytest.mark.parametrize("name", ["moh-synthetic-extra-small-2024", "moh-synthetic-small-2024"])
def test_synthetic_moh_cohorts(case, tmp_path, name):
    results, expected = case(name, "raw_data")
    assert unordered(packets(results)) == unordered(expected("map")["donors"])
    assert unordered(results.statistics) == unordered(expected("map")["statistics"])
    # CanDIG takes these answers out without a word.
    donors = table(tmp_path / "case/raw_data/Donor.csv")
    count = sum(row["is_deceased"] == "Not available" for row in donors)
    assert {"field": "donors.is_deceased", "count": count} in results.losses["not_available"]
    assert faults(results) == expected("results")["validation_errors"] == []
    assert our_findings(results, "warning") == their_findings(expected("results")["validation_warnings"])


def test_the_invalid_moh_cohort(case):
    results, expected = case("moh-tests-2024", "raw_data")
    wanted = {donor["submitter_donor_id"]: donor for donor in expected("map")["donors"]}
    # Dates without a day: CanDIG takes their month and day from the clock.
    wanted["DONOR_3"]["date_alive_after_lost_to_followup"] = {"month_interval": 49}  # May 2018 to June 2022
    wanted["DONOR_5"]["date_of_birth"] = {"month_interval": -433}  # February 1984 to March 2020
    wanted["DONOR_6"]["date_of_birth"] = {"month_interval": -524}  # September 1974 to May 2018
    for name, place, months in [("DONOR_1", 0, 48), ("DONOR_1", 1, 52), ("DONOR_4", 0, 48), ("DONOR_6", 0, 48)]:
        wanted[name]["followups"][place]["date_of_relapse"] = {"month_interval": months}
    assert unordered(packets(results)) == unordered(list(wanted.values()))
    assert unordered(results.statistics) == unordered(expected("map")["statistics"])

    *errors, duplicate = expected("results")["validation_errors"]
    assert "FOLLOW_UP_4" in duplicate
    # CanDIG does not compare follow-ups with the death.
    after_death = Counter({("DONOR_1", "date_of_followup"): 2, ("DONOR_1", "date_of_relapse"): 2})
    repeated = Counter([("DONOR_6", "submitter_follow_up_id")])
    assert our_findings(results, "error") == their_findings(errors) + repeated + after_death
    unknown = {key for key in our_findings(results, "warning") if key[1] in ("test_mapping", "multisheet")}
    warnings = {key: count for key, count in our_findings(results, "warning").items() if key not in unknown}
    assert warnings == their_findings(expected("results")["validation_warnings"])
    # The two follow-ups that CanDIG drops without a word.
    assert results.losses["lost_rows"] == [
        {"sheet": "Followup", "reason": "it has no identifier", "count": 2, "rows": [2, 3]}
    ]


def intervals(*pairs):
    return [{"raw": raw, "interval": {"month_interval": months, "day_interval": days}} for raw, months, days in pairs]


def both_rows(peer):
    peer[0]["e"]["got"] = (
        peer[0]["e"]["got"].replace("['p', 'q']", "['p', 'q', 'q']").replace("['3', 'nan']", "['3', 'nan', 'nan']")
    )
    peer[0]["q"]["got"] = "{'s': {'B': ['3', 'nan', 'nan']}}"
    return change({0: {"v": None, "has": False}})(peer)


def change(changes):
    """CanDIG's packets with some keys set, or taken out by None."""

    def apply(peer):
        merged = [packet | changes.get(place, {}) for place, packet in enumerate(peer)]
        return [{key: value for key, value in packet.items() if value is not None} for packet in merged]

    return apply


def dates(wrap):
    changes = {0: {"d": wrap("2020-04-03")}, 2: {"d": wrap("2020-04")}, 3: {"raw": None, "d": None}}
    return change(changes)


TYPED = ["NA", "None", "N/A", "null", "n/a", "Nan"]
ID, TEN_YEARS = {"id": "000"}, intervals(("25/04/2020", 120, 3653), ("25/04/2010", 0, 0))
# By probe: the defect, the right packets (or how CanDIG's must change), and who has an error.
RIGHT = {
    "2022 function_argument": ("identical rows collapse; blanks are values", both_rows, []),
    "2022a dates": ("order guessed by cell; parts from the clock", dates(str), []),
    "2022b dates": ("order guessed by cell; parts from the clock", dates(lambda day: [day]), []),
    "2022 conflict_blank_vs_value": ("blanks are values", [{"v": "a"}], []),
    "2022 paths": ("+ is not enforced", change({}), ["1"]),
    "2022 blank_id": ("a donor called nan", [{"id": "1", "v": "a"}], []),
    "2022b quoted_path": ("quotes in keys", [{"id": "1", "subject": {"id": "1"}}], []),
    "2024 na_strings": (
        "answers vanish; has_value is always true",
        change(
            {place: {"raw": text, "list_val": [text], "has_value": False} for place, text in enumerate(TYPED)}
            | {8: {"raw": None, "list_val": [None], "has_value": False}}
        ),
        [],
    ),
    "2024 numbers": ("3.9 is truncated", change({0: {"integer": None}}), ["000", "002", "004"]),
    "2024 boolean": (
        "read by first letter",
        change({place: {"boolean": truth} for place, truth in {0: None, 2: True, 3: False, 4: None, 5: None}.items()}),
        ["004", "005"],
    ),
    "2024 single_date_ignores_format": (
        "date_format ignored; month from the clock",
        change({0: {"single_date": "2020-04"}, 4: {"single_date": "2020"}}),
        [],
    ),
    "2024 date_on_blank": ("crash", [ID | {"raw": "2020-01-01", "date": ["2020-01"]}, {"id": "001"}], []),
    "2024 neg99_blank": ("crash", [ID | {"raw": "5", "set_neg_99_blank_int": 5}, {"id": "001"}], []),
    "2024 neg99_decimal": ("crash", [ID | {"raw": "4.5"}], ["000"]),
    "2024 lists": ("numbers dropped", change({1: {"flat_list_val": ["5"]}, 2: {"flat_list_val": ["1", "2"]}}), []),
    "2024 ref_iso_under_dmy_day25": ("crash", [{"id": "1", "dx": intervals(("2020-04-25", 0, 0))}], []),
    "2024 ref_earliest_second_row": ("every interval is 0", [{"id": "1", "dx": TEN_YEARS}], []),
    "2024 ref_earliest_first_row": ("every interval is 0", [{"id": "1", "dx": TEN_YEARS[::-1]}], []),
    "2024 ref_blank": ("crash", [{"id": "1", "dx": intervals(("25/04/2020", 0, 0))}, {"id": "2"}], []),
    "2024 orphans_and_duplicates": ("two records, one id", [{"id": "1", "v": "a", "b": [{"w": "p"}] * 2}], ["1"]),
    "2024 conflict": ("one donor stops the run", [{"id": "1"}], ["1"]),
    "2024 blank_mapping_line": ("crash", [{"id": "1"}], []),
    "2024 hyphen_in_sheet": ("crash", [{"id": "1", "v": "z"}], []),
    "2024 row_order": (
        "rows are shuffled",
        [{"id": str(first + 1), "w": [str(row) for row in range(first, 40, 2)]} for first in (0, 1)],
        [],
    ),
}


@pytest.mark.parametrize("era", ["2022a", "2022b", "2024"])
def test_mapping_probes(shared, mapped, era):
    def probes(era):
        listed = json.loads((shared / "cohort/cases/mapping-probes" / f"{era}.json").read_text())
        return {probe["name"]: probe for probe in listed}

    for name, probe in probes(era).items():
        # The first release lost a whole template to one comment, and a quoted name to its dot. The next did not.
        peer = (probes("2022b")[name] if era == "2022a" and name in ("paths", "quoted_names") else probe)["peer_output"]
        _, right, invalid = RIGHT.get(f"{era} {name}") or RIGHT.get(f"{era[:4]} {name}") or ("", peer, [])
        results = mapped(
            probe["template"],
            manifest=probe["manifest_extra"] + ("scalar_dates: true" if era == "2022a" else ""),
            functions="echo = lambda argument: {'got': repr(argument)}",
            **probe["sheets"],
        )
        wanted = right(peer) if callable(right) else right
        assert (name, packets(results), results.invalid) == (name, wanted, invalid)
