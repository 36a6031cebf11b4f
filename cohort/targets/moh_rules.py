"""The MoH model's rules between fields, which an OpenAPI file cannot state.

A contradiction is an error. A field that is missing although another calls for it is a warning.
"""

from collections.abc import Iterator
from typing import Any

from heartline.cohort.problems import FieldPath, Finding, Packet
from heartline.cohort.targets.base import as_list, objects
from heartline.cohort.targets.chronology import is_after
from heartline.cohort.values import Months, Parts

IDS = {
    "donors": "submitter_donor_id",
    "primary_diagnoses": "submitter_primary_diagnosis_id",
    "specimens": "submitter_specimen_id",
    "sample_registrations": "submitter_sample_id",
    "treatments": "submitter_treatment_id",
    "followups": "submitter_follow_up_id",
}
_CORE = {
    "donors": "program_id gender sex_at_birth date_of_birth date_resolution is_deceased",
    "primary_diagnoses": "date_of_diagnosis cancer_type_code primary_site basis_of_diagnosis",
    "specimens": "specimen_collection_date specimen_storage specimen_anatomic_location",
    "sample_registrations": "specimen_tissue_source specimen_type sample_type",
    "treatments": "treatment_type is_primary_treatment treatment_start_date treatment_end_date treatment_intent",
    "systemic_therapies": "systemic_therapy_type start_date end_date drug_name drug_reference_database "
    "drug_reference_identifier",
    "radiations": "radiation_therapy_modality radiation_therapy_type radiation_therapy_fractions "
    "radiation_therapy_dosage anatomical_site_irradiated",
    "surgeries": "surgery_type surgery_reference_database surgery_reference_identifier",
    "followups": "date_of_followup disease_status_at_followup",
    "comorbidities": "comorbidity_type_code",
    "biomarkers": "",
    "exposures": "",
}
# The fields that make an entity complete.
CORE = {kind: as_list(IDS.get(kind)) + fields.split() for kind, fields in _CORE.items()}

# A field, the dates that it cannot precede, and those that it cannot follow.
_DATE_ORDER: dict[str, list[tuple[str, list[str], list[str]]]] = {
    "donors": [
        ("date_of_death", ["date_of_birth"], []),
        ("date_alive_after_lost_to_followup", ["date_of_birth"], ["date_of_death"]),
    ],
    "primary_diagnoses": [("date_of_diagnosis", ["date_of_birth"], ["date_of_death"])],
    "treatments": [
        ("treatment_start_date", ["date_of_birth", "date_of_diagnosis"], ["treatment_end_date", "date_of_death"]),
        ("treatment_end_date", ["date_of_diagnosis"], ["date_of_death"]),
    ],
    "specimens": [("specimen_collection_date", ["date_of_birth"], [])],
    "biomarkers": [("test_date", ["date_of_birth"], [])],
    "followups": [
        ("date_of_followup", ["date_of_birth"], ["date_of_death"]),
        ("date_of_relapse", ["date_of_birth"], ["date_of_death"]),
    ],
    "systemic_therapies": [
        ("start_date", ["treatment_start_date"], ["end_date"]),
        ("end_date", [], ["treatment_end_date"]),
    ],
}
_TREATMENT_DETAILS = {
    "Systemic therapy": "systemic_therapies",
    "Radiation therapy": "radiations",
    "Surgery": "surgeries",
}
_LOST_AFTER = "lost_to_followup_after_clinical_event_identifier"


def entities(
    entity: Packet, kind: str = "donors", path: FieldPath = (), parent: Packet | None = None
) -> Iterator[tuple[str, FieldPath, Packet, Packet]]:
    yield kind, path, entity, parent or {}
    for key in entity:
        if key in CORE:
            for place, child in objects(entity, key, path):
                yield from entities(child, key, place, entity)


def check_dates(found: list[tuple[str, FieldPath, Packet, Packet]]) -> Iterator[Finding]:
    """`found` are a donor's entities, starting with the donor."""
    donor, pairs = found[0][2], []
    for kind, path, entity, parent in found:
        for key, earlier, later in _DATE_ORDER.get(kind, ()):
            for other in earlier + later if key in entity else ():
                if theirs := entity.get(other) or parent.get(other) or donor.get(other):
                    side = "before" if other in earlier else "after"
                    first, second = (theirs, entity[key]) if side == "before" else (entity[key], theirs)
                    pairs.append((first, second, _months(first, second), (*path, key), side, other))
    same_month = [(first, second) for first, second, months, *_ in pairs if months and months[0] == months[1]]
    while any(_align_months(first, second) for first, second in same_month):
        pass
    for first, second, months, path, side, other in pairs:
        if is_after(first, second) or (months and months[0] > months[1]):
            # Treatment can begin before the diagnosis is confirmed.
            yield Finding(path, f"is {side} {other}", "warning" if other == "date_of_diagnosis" else "error")


def _months(first: Any, second: Any) -> tuple[Parts, Parts] | None:
    """The calendar months in which two intervals end, if either date has no day."""
    if isinstance(first, dict) and isinstance(second, dict):
        one, other = first.get("month_interval"), second.get("month_interval")
        if isinstance(one, Months) and isinstance(other, Months) and min(len(one.end), len(other.end)) < 3:
            return one.end[:2], other.end[:2]
    return None


def _align_months(first: Any, second: Any) -> bool:
    """Put two intervals that end in the same calendar month in order. True if one of them was changed.

    A date with no day has two possible counts of completed months, and is first given the one farther from zero.
    CanDIG compares the counts alone, so where that one breaks the order of dates, the other must be meant.
    """
    if first["month_interval"] <= second["month_interval"]:
        return False
    vague, other = (first, second) if first["month_interval"] > 0 else (second, first)
    if len(end := vague["month_interval"].end) == 3:
        return False
    vague["month_interval"] = Months(other["month_interval"])
    vague["month_interval"].end = end
    return True


def check_version_3(kind: str, path: FieldPath, entity: Packet) -> Iterator[Finding]:
    for keys, when in _needed(kind, entity):
        yield from (Finding((*path, key), f"is needed {when}", "warning") for key in keys if key not in entity)
    for keys, when in _barred(kind, entity):
        yield from (Finding((*path, key), f"cannot be given {when}") for key in keys if key in entity)


def _needed(kind: str, entity: Packet) -> Iterator[tuple[list[str], str]]:
    get = entity.get
    match kind:
        case "donors":
            if get("is_deceased") == "Yes":
                yield ["cause_of_death", "date_of_death"], "when is_deceased is Yes"
            if "date_alive_after_lost_to_followup" in entity:
                yield [_LOST_AFTER], "with date_alive_after_lost_to_followup"
        case "primary_diagnoses":
            if "pathological_tumour_staging_system" not in entity:
                yield ["clinical_tumour_staging_system"], "when there is no pathological staging system"
            for side in ("clinical", "pathological"):
                if "AJCC" in str(system := get(f"{side}_tumour_staging_system")):
                    yield [f"{side}_{letter}_category" for letter in "tnm"], "with AJCC staging"
                elif system:
                    yield [f"{side}_stage_group"], "with this staging system"
        case "treatments":
            for name, details in _TREATMENT_DETAILS.items():
                if name in as_list(get("treatment_type")):
                    yield [details], f"when treatment_type has {name}"
        case "systemic_therapies":
            for dose in ("prescribed_cumulative_drug_dose", "actual_cumulative_drug_dose"):
                if dose in entity:
                    yield ["drug_dose_units"], f"with {dose}"
        case "radiations" if get("radiation_boost") == "Yes":
            yield ["reference_radiation_treatment_id"], "for a boost"
        case "followups" if any(word in str(get("disease_status_at_followup")) for word in ("rogression", "Relapse")):
            yield ["relapse_type", "date_of_relapse", "method_of_progression_status"], "after progression or relapse"
            if get("relapse_type") not in (None, "Biochemical progression"):
                yield ["anatomic_site_progression_or_recurrence"], "for this type of relapse"
        case "biomarkers":
            yield ["test_date"], "for a biomarker"
            if get("hpv_pcr_status") == "Positive":
                yield ["hpv_strain"], "when hpv_pcr_status is Positive"
        case "exposures":
            yield ["tobacco_smoking_status"], "for an exposure"


def _barred(kind: str, entity: Packet) -> Iterator[tuple[list[str], str]]:
    get = entity.get
    match kind:
        case "donors":
            if get("is_deceased") == "Yes":
                yield [_LOST_AFTER], "when is_deceased is Yes"
            elif "is_deceased" in entity:
                yield ["cause_of_death", "date_of_death"], "unless is_deceased is Yes"
            if _LOST_AFTER not in entity:
                yield ["lost_to_followup_reason"], f"without {_LOST_AFTER}"
        case "comorbidities" if get("prior_malignancy") != "Yes":
            yield ["laterality_of_prior_malignancy"], "unless prior_malignancy is Yes"
        case "exposures" if not str(get("tobacco_smoking_status", "Current")).startswith("Current"):
            yield ["tobacco_type", "pack_years_smoked"], "for someone not known to have smoked"
