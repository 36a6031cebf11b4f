"""Units as OMOP and others spell them, and the values that none can convert."""

import pytest

from heartline.processing.records.units import conversion
from tests.processing import records as r

SODIUM, HBA1C, TEMPERATURE = "2951-2", "4548-4", "8310-5"


@pytest.mark.parametrize(
    ("value", "unit", "code", "expected", "wanted"),
    [
        (154, "[lb_us]", "", 69.85, "kg"),
        (154, "concept 8739", "", 69.85, "9529"),
        (16, "[oz_av]", "", 1, "lb"),
        (140, "10*-3.eq/L", "", 140, "mEq/L"),
        (140, "10*-3.eq/L", SODIUM, 140, "mmol/L"),
        (60, "mL/min/1.73.m2", "", 60, "mL/min/(173.10*-2.m2)"),
        (98.6, "[degF]", "", 37, "Cel"),
        (100, "°C", "", 212, "deg F"),
        (98.6, "ºF", "", 37, "degree Celsius"),
        (70, "kilogram", "", 154.32, "pound (US)"),
        (1, "milligram per deciliter", "2160-0", 88.4, "micromole per liter"),
        (120, "millimeter mercury column", "", 120, "mm[Hg]"),
        (25, "kilogram per square meter", "", 25, "kg/m2"),
        (48, "mmol/mol Hb", HBA1C, 6.54, "%"),
        (48, "mmol/mol", HBA1C, 6.54, "%"),
        (7, "%", HBA1C, 53, "mmol/mol{HGB}"),
    ],
)
def test_a_value_is_converted_except_for_a_model_that_learnt_without_it(value, unit, code, expected, wanted):
    factor, intercept = conversion(unit, wanted, [code])
    assert value * factor + intercept == pytest.approx(expected, abs=0.01)
    assert conversion(unit, wanted, [code], rules_version=2) is None


def test_what_depends_on_the_analyte_is_not_guessed():
    assert conversion("mmol/mol", "%", ["2160-0"]) is conversion("10*-3.eq/L", "mmol/L", ["17861-6"]) is None


def test_a_build_converts_fahrenheit_and_names_the_input_that_loses_many_values(build):
    records = r.ending()
    for id in map(str, range(12)):
        records.followed(id).reading(id, "2014-05-01", 37, TEMPERATURE, "Cel")
        records.reading(id, "2014-06-01", 37, TEMPERATURE, "Cel").reading(id, "2014-07-01", 102.2, TEMPERATURE, "°F")
        records.reading(id, "2014-06-01", 140, SODIUM, "mmol/L").reading(id, "2014-07-01", 3, SODIUM, "furlongs")
    built = build(records)
    assert set(built.code_inputs.query(f"code == 'loinc/{TEMPERATURE}'")["last"]) == {39}
    [unused] = [each for each in built.quality["findings"] if each["id"] == "values-unused"]
    assert unused["data"] == {"inputs": {f"loinc/{SODIUM}": 12}}
