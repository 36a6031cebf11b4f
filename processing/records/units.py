"""Converting between units of measurement, in their many spellings. This one table serves every format."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import cache
from typing import NamedTuple

_PREFIXES = {"": 1, "m": 1e-3, "u": 1e-6, "n": 1e-9, "p": 1e-12}
# For each kind of quantity, the size of each unit. Spellings are as `_plain` leaves them.
_KINDS: dict[str, dict[str, float]] = {
    "rate": {
        "/min": 1,
        "1/min": 1,
        "min-1": 1,
        "bpm": 1,
        "beats/min": 1,
        "beat/min": 1,
        "counts/min": 1,
        "/s": 60,
        "hz": 60,
    },
    "pressure": {"mmhg": 1, "mm/hg": 1, "mm_hg": 1, "torr": 1, "cmhg": 10, "kpa": 7.500616},
    "mass per area": {"kg/m2": 1, "kg.m-2": 1, "kg/sqm": 1},
    "cells per volume": {
        **dict.fromkeys(("10*3/ul", "10*9/l", "/nl", "k/ul", "1000/ul", "giga/l", "gpt/l"), 1),
        **dict.fromkeys(("/ul", "1/ul", "cells/ul", "10*6/l"), 1e-3),
        **{"10*4/ul": 10, "10*6/ul": 1e3, "10*12/l": 1e3, "m/ul": 1e3, "/pl": 1e3, "/l": 1e-9},
    },
    "mass": {"kg": 1, "g": 1e-3, "lb_av": 0.45359237, "lb": 0.45359237, "lbs": 0.45359237},
    "length": {"cm": 1, "m": 100, "mm": 0.1, "in_i": 2.54, "in_us": 2.540005, "in": 2.54},
    "mass per volume": {
        f"{mass}g/{volume}l": grams / litres
        for mass, grams in _PREFIXES.items()
        for volume, litres in {"": 1e-2, "d": 1e-3, "m": 1e-5}.items()  # so that mg/dL is 1
    },
    "amount per volume": {f"{amount}mol/l": moles * 1e3 for amount, moles in _PREFIXES.items()},
    "enzyme activity": {"u/l": 1, "iu/l": 1, "units/l": 1, "ukat/l": 60},
    # Laboratories often leave the body surface out of an eGFR's unit.
    "filtration": dict.fromkeys(("ml/min", "ml/min/", "ml/min/1.73m2", "ml/min/1.73", "ml/min/1.73_m2"), 1),
    "share": {"%": 1, "/cent": 1, "pct": 1},
}
# Release 0.3 lacked the units from here to `_HBA1C`. Its models learnt without such values, and so still go without.
_LATER_KINDS: dict[str, dict[str, float]] = {
    "mass": {
        **dict.fromkeys(("lb_us", "pound", "pounds"), 0.45359237),
        **dict.fromkeys(("oz_av", "oz", "ounce", "ounces"), 0.45359237 / 16),
    },
    "filtration": {"ml/min/1.73.m2": 1, "ml/min/(173.10*-2.m2)": 1, "ml/s/(173.10*-2.m2)": 60, "ml/s/1.73m2": 60},
    "equivalents per volume": {"meq/l": 1, "10*-3.eq/l": 1, "eq/l": 1e3, "ueq/l": 1e-3, "10*-6.eq/l": 1e-3},
    "hormone activity": dict.fromkeys(("miu/l", "uiu/ml", "10*-3.iu/l", "10*-6.iu/ml"), 1),
}
# Scales whose zeros differ: each unit's size, and where its own zero lies. The ordinal sign º is read as "o".
_TEMPERATURES: dict[str, tuple[float, float]] = {
    **dict.fromkeys(("cel", "degc", "°c", "oc", "c", "celsius"), (1, 0)),
    **dict.fromkeys(("degf", "°f", "of", "f", "fahrenheit"), (5 / 9, -32 * 5 / 9)),
}
_HBA1C_SCALES = {**dict.fromkeys(_KINDS["share"], (1.0, 0.0)), "mmol/mol": (0.09148, 2.152)}  # NGSP's master equation
_HBA1C = ("4548-4", "4549-2", "17856-6", "59261-8")
# The usual units' concept ids in OMOP's vocabulary.
_OMOP_CONCEPTS = {
    "8876": "mm[Hg]", "44777602": "kPa", "8541": "/min", "8483": "/min", "9531": "kg/m2", "8554": "%",
    "9529": "kg", "8504": "g", "8739": "[lb_av]", "8582": "cm", "9546": "m", "8588": "mm", "9330": "[in_us]",
    "9327": "[in_i]", "586323": "Cel", "9289": "[degF]", "8840": "mg/dL", "8713": "g/dL", "8636": "g/L",
    "8751": "mg/L", "8837": "ug/dL", "8748": "ug/L", "8859": "ug/mL", "8842": "ng/mL", "8817": "ng/dL",
    "8725": "ng/L", "8845": "pg/mL", "8753": "mmol/L", "8749": "umol/L", "8736": "nmol/L", "8729": "pmol/L",
    "9557": "meq/L", "8645": "U/L", "8923": "IU/L", "8848": "10*3/uL", "8961": "10*3/uL", "8792": "10*3/uL",
    "9444": "10*9/L", "8647": "/uL", "8784": "/uL", "8785": "/uL", "8815": "10*6/uL", "8734": "10*12/L",
    "8795": "mL/min", "9117": "mL/min/1.73m2", "720870": "mL/min/1.73m2",
    "9373": "[oz_av]", "9579": "mmol/mol", "44777620": "mmol/mol", "8653": "Cel", "9040": "mIU/L", "9093": "uIU/mL",
}  # fmt: skip
# How many mg/dL one mmol/L is, which is a tenth of the molar mass, by the analyte's LOINC codes.
_MASSES = {
    38.67: "2093-3 14647-2 2085-9 14646-4 2089-1 13457-7 18262-6 22748-8 39469-2 43396-1 70204-3",  # cholesterol
    88.57: "2571-8 14927-8",  # triglycerides
    18.016: "2345-7 2339-0 1558-6 14749-6 15074-8 14771-0",  # glucose
    1000 / 88.4: "2160-0 38483-4 14682-9 59826-8",  # creatinine
    2.801: "3094-0 6299-2 14937-7",  # urea nitrogen
    16.81: "3084-1 14933-6",  # urate
    58.47: "1975-2 14631-6",  # bilirubin
    4.008: "17861-6 49765-1 2000-8",  # calcium
    1611.0: "718-7 59260-0",  # haemoglobin, by its monomer
}
# Sodium, potassium, chloride and bicarbonate have one charge, so an equivalent is a mole.
_MONOVALENT = "2951-2 2947-0 2823-3 6298-4 2075-0 2069-3 1963-8 2028-9 20565-8"
_RESPELLINGS = (
    (r"\\xb5|μ|mc(?=[lg]|mol)|micro", "u"),  # \xb5, \xb2 and \xb3 are Windows-1252's µ, ² and ³
    (r"\\xb([23])", r"\1"),
    (r"\{.*?\}|[\[\]\s]", ""),
    (r"^[x×*](?=10)", ""),  # noqa: RUF001
    (r"^10(?:\^|\*\*?|e)?\(?([3469]|12)\)?(?=/)", r"10*\1"),
    (r"\^|\*\*", "*"),
    (r"/(mm\*?3|cumm|cmm)$", "/ul"),
    (r"per", "/"),
    (r"^(th|thou|thous|thousands?|tsd)(?=/)", "k"),
    (r"^(gms?|grams?)(?=/)", "g"),
    (r"(?<=g)%$|/100ml$", "/dl"),
    (r"m\*2$", "m2"),
    (r"minute", "min"),
)
# The symbols for units in words, as OMOP's concepts are named. They apply to what `_plain` leaves.
_SYMBOLS = {
    "kilo": "k", "deci": "d", "centi": "c", "milli": "m", "nano": "n", "pico": "p",
    "grams?": "g", "lit(er|re)s?": "l", "met(er|re)s?": "m", "moles?": "mol", "equivalents?": "eq", "pascals?": "pa",
    "squarem": "m2", "(of)?mercury(column)?": "hg", "internationalunits?": "iu", "^unit(?=/)": "u",
    "^inch(es)?": "in", "^degrees?": "", r"\((us|international|avoirdupois)\)$": "", "(?<=/mol)hg?b$": "",
}  # fmt: skip


class Conversion(NamedTuple):
    """A value is multiplied by the factor, and then the intercept is added."""

    factor: float
    intercept: float = 0.0


SAME = Conversion(1.0)


def spelt(unit: str) -> str:
    """A unit as written, or in letters if it is the id of one of OMOP's concepts."""
    return _OMOP_CONCEPTS.get(unit.strip().removeprefix("concept "), unit.strip())


@cache
def _plain(unit: str) -> str:
    unit = unicodedata.normalize("NFKC", unit).lower()
    for pattern, spelling in _RESPELLINGS:
        unit = re.sub(pattern, spelling, unit)
    return unit


@cache
def _in_symbols(unit: str) -> str:
    unit = _plain(unit)
    for words, symbol in _SYMBOLS.items():
        unit = re.sub(words, symbol, unit)
    return unit


def conversion(
    unit: str, wanted: str, codes: Iterable[str] = (), given: Mapping[str, float] | None = None, rules_version: int = 3
) -> Conversion | None:
    """How a value in `unit` is turned into one in `wanted`, if we know.

    `codes` may tell the analyte, and `given` holds the study's own factors.

    >>> conversion("[lb_us]", "g"), conversion("Cel", "[degF]")
    (Conversion(factor=453.59237, intercept=0.0), Conversion(factor=1.8, intercept=32.0))
    """
    own, is_current = {_plain(name): size for name, size in (given or {}).items()}, rules_version >= 3
    written = _plain(unit)
    if is_current or (rules_version == 2 and unit.isdigit()):  # release 0.3 knew the ids only in MEDS
        unit, wanted = spelt(unit), spelt(wanted)
    if size := own.get(written) or own.get(_plain(unit)):
        return Conversion(size)
    # Giga per litre, usual in European blood counts, differs from grams per litre by its capital alone.
    if unit.strip() in ("G/L", "G/l") and _plain(wanted) in _KINDS["cells per volume"]:
        unit = "10*9/L"
    unit, wanted = map(_in_symbols if is_current else _plain, (unit, wanted))
    if unit == wanted:
        return SAME
    for scale in _scales(tuple(codes), is_current):
        if unit in scale and wanted in scale:
            (size, zero), (wanted_size, wanted_zero) = scale[unit], scale[wanted]
            return Conversion(*(float(f"{each / wanted_size:.12g}") for each in (size, zero - wanted_zero)))
    return None


def _scales(codes: tuple[str, ...], is_current: bool) -> list[Mapping[str, tuple[float, float]]]:
    """The sets of units that convert to each other, for an analyte with these codes."""
    later = _LATER_KINDS if is_current else {}
    kinds = [_KINDS.get(name, {}) | later.get(name, {}) for name in _KINDS | later]
    amounts = _KINDS["amount per volume"]
    for code in codes:
        for mass in (mass for mass, analyte in _MASSES.items() if code in analyte.split()):
            kinds.append(_KINDS["mass per volume"] | {name: size * mass for name, size in amounts.items()})
        if code in _MONOVALENT.split():
            kinds.append(amounts | later.get("equivalents per volume", {"meq/l": 1}))
    shifted = [_TEMPERATURES, *(_HBA1C_SCALES for code in codes if code in _HBA1C)] if is_current else []
    return [*({name: (size, 0) for name, size in sizes.items()} for sizes in kinds), *shifted]


def is_known(unit: str) -> bool:
    tables: tuple[Mapping[str, object], ...] = (*_KINDS.values(), *_LATER_KINDS.values(), _TEMPERATURES, _HBA1C_SCALES)
    return any(_in_symbols(spelt(unit)) in table for table in tables)
