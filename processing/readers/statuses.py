"""Standard words for a visit's care setting and for a diagnosis's status, whatever the format calls them.

A reader puts these words, separated by spaces, in an event's `status`. They are never copied from the records, so they
cannot hold personal details.
"""

import re
import unicodedata
from collections.abc import Iterable

import pyarrow as pa

from heartline.processing.readers.arrays import map_texts

ONGOING = "ongoing"  # the visit had not ended when the records were exported
HOSPITALIZED = "hospitalized"  # the visit has the details of an admission
NO_VISIT = "detail"  # a fact about a visit, such as the ward that the patient came from
ADMITTING = "admitting"  # the diagnosis was the reason for admission
UNCONFIRMED = "unconfirmed"
UNCODED = "uncoded"  # the diagnosis has no code, and its `answer` holds its words
INTENDED = "intended"  # it has not happened yet, and may never
RECORDED = "recorded"  # the diagnosis's `until` is when it was written down

INPATIENT_CARE, OUTPATIENT_CARE = "inpatient", "outpatient"
HOSPITAL_SETTINGS = ("emergency", "observation", "surgery")
# Each care setting's codes (HL7 v2 and ActCode, PCORnet, OMOP) and then the words that name it. The first to fit is
# taken, so that "inpatient hospice" is a hospice and "emergency room and inpatient visit" is inpatient care.
_SETTINGS = {
    "hospice": ("8546", "hospice"),
    "nursing": (
        "snf is ltc ltcp 42898160 8863 8676 8615 8827",
        "nursing|skilled|nonhospital|longtermcare(?!hospital)|carehome|assistedliving|residential|custodial",
    ),
    "home": ("hh 581476 8536", "home"),
    "virtual": ("vr th 5083", "virtual|tele(health|phone|medicine)|video"),
    INPATIENT_CARE: (
        "imp acute nonac ip erip ei i icu 9201 262 8717 32037 581379",
        "(?<!non)(?<!not)inpat|(?<!pre)admi(ssion|tted)|hospitali[sz]|intensivecare",
    ),
    "emergency": ("emer er ed e ae 9203 8870", "emergency"),
    "observation": ("obsenc os obs 581385", "observation"),
    "surgery": ("ss 8883", "surg|daycase"),
    "urgentcare": ("8782", "urgentcare"),
    "ancillary": ("lab dme 32036 581458 581478", "laboratory|pharmacy|ambulance|equipment"),
    OUTPATIENT_CARE: (
        "amb op o av oa ic r p fld prenc 9202 8756 8940 581477",
        "outpat|ambulatory|wellness|office|clinic|appointment|dialysis|therapy|series|recurring|preadmi",
    ),
}
SETTINGS = tuple(_SETTINGS)
# The numbers are OMOP's concepts of a condition's status.
_DIAGNOSIS_STATUSES = {
    UNCONFIRMED: r"unconfirmed|not confirmed|provisional|preliminary|suspect|differential|refuted|rule[sd]?[-_ ]?out"
    r"|entered[-_ ]in[-_ ]error|\b(r/o|32899|4033240)\b",
    ADMITTING: r"admitting|admit\b|(?<!on )(?<!on_)admission|\b(32890|32901|32907|4203942)\b",
}


def plain_class(spelling: str) -> str:
    """A class of visit without its case, its punctuation and the words that every class could have."""
    return re.sub(r"[\W_]|encounter|visit", "", unicodedata.normalize("NFKC", spelling).lower())


def care_setting(spellings: Iterable[str]) -> str:
    """A visit's care setting from its codes and names, given the most specific first, or "" if none is known.

    >>> care_setting(["acute inpatient"]), care_setting(["7", "Emergency"]), care_setting(["7"])
    ('inpatient', 'emergency', '')
    """
    found = [setting for each in spellings if (setting := _setting(plain_class(each)))]
    if found and found[0] in HOSPITAL_SETTINGS and INPATIENT_CARE in found:  # such as a surgical ward
        return INPATIENT_CARE
    return next(iter(found), "")


def _setting(plain: str) -> str | None:
    fitting = (name for name, (codes, words) in _SETTINGS.items() if plain in codes.split() or re.search(words, plain))
    return next(fitting, None)


def diagnosis_statuses(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Our word for each cell that gives a diagnosis's status, in words or as OMOP's concept id."""

    def status(cell: str) -> str | None:
        return next((word for word, signs in _DIAGNOSIS_STATUSES.items() if re.search(signs, cell.lower())), None)

    return map_texts(cells, status)
