"""Faulty rows are set aside and counted, and some stop the build."""

import pytest

from heartline.common.errors import InputError
from heartline.processing.records.codes import CodeBook
from heartline.processing.records.units import conversion
from heartline.processing.study import load_study
from tests.processing import records as r


def test_each_fault_is_counted_with_its_line(build, new_folder):
    folder = r.write_messy(new_folder())
    built = build(folder)
    account = built.quality["tables"]["observations"]
    marks = {
        "after death": b"30.12.2021 ;1003;",
        "before birth": b"01.01.1901",
        "implausible value": b";900;",
        "text where a number belongs": b"see note",
        "torn line": b"02.03.2015;1007",
        "unknown patient": b";9;8867",
        "unknown unit": b"furlongs",
    }
    assert account["set_aside"] == dict.fromkeys(marks, 1) | {"repeated row": 5}
    lines = (folder / "observations.csv").read_bytes().splitlines()
    for reason, mark in marks.items():
        [example] = account["examples"][reason]
        assert example["file"] == "observations.csv" and mark in lines[example["line"] - 1]
    assert account["read"] == len(lines) - 5  # a title, a header, two blank lines and a text's second line
    assert (
        account["noted"]["converted to the study's unit"] == account["noted"]["no unit, taken to be the study's"] == 1
    )
    assert built.set_aside("conditions") == {"date cannot be read": 1}
    assert built.set_aside("patients") == {"birth date cannot be read": 1}


@pytest.mark.parametrize(
    ("unit", "wanted", "expected"),
    [
        ("/uL", "10*3/uL", 0.001),
        ("10*9/L", "10*3/uL", 1),
        ("x10E3/uL", "10*3/uL", 1),
        ("10³/µL", "10*3/uL", 1),
        ("K/mcL", "10*3/uL", 1),
        ("G/L", "10*3/uL", 1),
        ("g/L", "10*3/uL", None),
        ("cells/mm3", "10*3/uL", 0.001),
        ("kPa", "mm[Hg]", 760 / 101.325),
        ("mm Hg", "mm[Hg]", 1),
        ("{beats}/min", "/min", 1),
        ("beats per minute", "/min", 1),
        ("kg/m^2", "kg/m2", 1),
        ("kg", "kg/m2", None),
        ("%", "%", 1),
        ("Tsd/µl", "10*3/uL", 1),
        ("gm/dL", "g/L", 10),
        ("ng/L", "pg/mL", 1),
        ("mcg/dL", "mg/dL", 0.001),
        ("mL/min/{1.73_m2}", "mL/min/1.73 m²", 1),
        ("mmol/L", "mg/dL", None),  # of no known analyte
    ],
)
def test_unit_factors(unit, wanted, expected):
    assert conversion(unit, wanted) == (expected and pytest.approx((expected, 0)))


CARBON, HYDROGEN, NITROGEN, OXYGEN = 12.011, 1.008, 14.007, 15.999


@pytest.mark.parametrize(
    ("loinc", "grams_per_mole"),
    [
        pytest.param("2093-3", 27 * CARBON + 46 * HYDROGEN + OXYGEN, id="cholesterol"),
        pytest.param("2571-8", 57 * CARBON + 104 * HYDROGEN + 6 * OXYGEN, id="triglycerides, as triolein"),
        pytest.param("2345-7", 6 * CARBON + 12 * HYDROGEN + 6 * OXYGEN, id="glucose"),
        pytest.param("2160-0", 4 * CARBON + 7 * HYDROGEN + 3 * NITROGEN + OXYGEN, id="creatinine"),
        pytest.param("3094-0", 2 * NITROGEN, id="urea nitrogen"),
        pytest.param("3084-1", 5 * CARBON + 4 * HYDROGEN + 4 * NITROGEN + 3 * OXYGEN, id="urate"),
        pytest.param("1975-2", 33 * CARBON + 36 * HYDROGEN + 4 * NITROGEN + 6 * OXYGEN, id="bilirubin"),
        pytest.param("17861-6", 40.078, id="calcium"),
        pytest.param("718-7", 64_458 / 4, id="haemoglobin, by its monomer"),
    ],
)
def test_molar_factors_follow_from_the_analytes_formula(loinc, grams_per_mole):
    assert conversion("mmol/L", "mg/dL", [loinc]).factor == pytest.approx(grams_per_mole / 10, rel=5e-4)
    assert conversion("mg/dL", "µmol/L", [loinc]).factor == pytest.approx(10_000 / grams_per_mole, rel=5e-4)


def test_the_range_includes_its_ends_and_holds_after_conversion_and_without_a_unit(build):
    records = r.ending()
    cases = {
        (1, None): 1,
        (3000, None): 3000,
        (3000.1, None): None,
        (3e6, "/uL"): 3000,
        (250, ""): 250,
        (250000, ""): None,
    }
    for number, (value, unit) in enumerate(cases):
        records.followed(f"p{number}").reading(f"p{number}", "2015-01-01", value, r.PLATELETS, unit)
    built = build(records, "max_set_aside = 1")
    assert [built.of(f"p{n}", "platelets").get("2015-03-31") for n in range(len(cases))] == list(cases.values())


def test_more_than_the_limit_of_one_measurement_stops_the_build(build):
    records = r.population()
    records.observations = [row for row in records.observations if row["CODE"] != r.BMI]
    for minute in range(20):
        records.reading("1000", f"2015-01-01 10:{minute:02}", 25 if minute else "refused", r.BMI)
    records.observations += records.observations[-19:]
    assert build(records).set_aside("observations") == {"repeated row": 19, "text where a number belongs": 1}
    with pytest.raises(
        InputError, match=r"2 of 21 bmi readings \(9.5%\).*observations.csv, line.*max_set_aside"
    ) as stop:
        build(records.reading("1000", "2015-01-02", "refused", r.BMI))
    assert "refused" not in str(stop.value)


@pytest.mark.parametrize("start", ["", "last spring", "2015-02-30", "1/2/15", "42005", "9999-12-31"])
def test_an_outcome_with_no_readable_date_always_stops(build, start):
    with pytest.raises(InputError, match=r"outcome is unusable.*conditions.csv, line 3"):
        build(r.ending().condition("bystander", start), "max_set_aside = 1")


def test_a_torn_or_rounded_outcome_always_stops(build, new_folder):
    with pytest.raises(InputError, match="outcome is unusable: code was rounded"):
        build(r.ending().condition("bystander", "2015-01-01", "8.88E+07"), "max_set_aside = 1")
    folder = r.write_synthea(r.ending(), new_folder())
    with (folder / "conditions.csv").open("a") as stream:
        stream.write(f"bystander,{r.FAILURE}\n")
    with pytest.raises(InputError, match="outcome is unusable: torn line"):
        build(folder, "max_set_aside = 1")


def test_conflicting_birth_dates_always_stop_and_are_not_quoted(build):
    with pytest.raises(InputError, match=r"conflicting birth dates \(patients.csv, lines 2, 3\)") as stop:
        build(r.ending().patient("bystander", "1961-05-15"), "max_set_aside = 1")
    assert "196" not in str(stop.value) and "bystander" not in str(stop.value)


def test_sex_as_numbers_is_not_guessed(build):
    with pytest.raises(InputError, match="sex of 1 rows of patients is not understood"):
        build(r.ending().patient("a", sex="2"))


def test_partial_dates_never_bring_an_input_forward(build_quarters):
    records = r.ending().patient("a", born="1960").condition("a", "2014", r.DIABETES).condition("a", "2015-06")
    for day in ("2014-05", "2014-11-01", "2015-05-01"):
        records.reading("a", day)
    assert build_quarters(records).of("a", "age", "has_diabetes", "label") == {
        "2014-06-30": (53, 0, 1),
        "2014-12-31": (54, 1, 1),
    }


@pytest.mark.parametrize(
    ("code", "system", "name"),
    [
        ("I50.9", "", "outcome"),
        ("i5022", "ICD10CM", "outcome"),
        ("428.0", "", "outcome"),
        ("4280.0", "http://hl7.org/fhir/sid/icd-9-cm", "outcome"),
        ("8.8805009E7", "", "outcome"),
        ("88805009", "SNOMED-CT", "outcome"),
        ("428251008", "", None),  # a past appendectomy, in SNOMED
        ("42.8", "ICD9Proc", None),
        ("88805009", "https://example.org/codes", None),
        ("I09.81", "", "outcome"),
        ("398.91", "", "outcome"),
        ("I50X", "", "outcome"),
        ("42.81", "http://mimic.mit.edu/fhir/mimic/CodeSystem/mimic-procedure-icd9", None),
        ("319835", "omop", "outcome"),
        ("319835", "", None),  # could be a medicine's number
        ("I15.0", "", "hypertension"),
        ("250.00", "", "diabetes"),
        ("250.01", "", None),  # type 1
        ("I48.92", "", None),  # flutter
    ],
)
def test_codes_by_system_and_prefix(code, system, name):
    study = load_study()
    book = CodeBook([("outcome", study.outcome), *study.conditions.items()])
    assert book.match(code, system).names == ([name] if name else [])


def test_warnings_name_what_matters_first_and_no_idle_default_code(build, new_folder):
    records = r.population().condition("1000", "2015-01-01", SYSTEM="in-house")
    records.condition("1001", "2015-01-01", "74960003", DESCRIPTION="Acute left ventricular failure")
    records.condition("1002", "2015-01-01", "429959009", DESCRIPTION="Family history of heart failure")
    folder = r.write_synthea(records, new_folder())
    (folder / "observations (2).csv").write_text("")
    warnings = build(folder, "[outcome]\nlocal_codes = ['HF01']").quality["warnings"]
    expected = [
        "does not count them: snomed/74960003. ",
        "not read: observations (2).csv.",
        "another code system",
        "No row has any code of coronary, atrial_fibrillation.",
        "match no row: HF01 (heart failure).",
    ]
    assert [words in warning for words, warning in zip(expected, warnings, strict=True)] == [True] * 5
