"""mCODE packets as the rows of ARGO's submission files.

As with composition objects, fields are taken out of a copy of the packet. A value that ARGO would refuse stays
behind, so the files hold only valid values and the loss report counts the rest.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from heartline.cohort.problems import Finding, Packet
from heartline.cohort.targets.argo_fields import Tables
from heartline.cohort.targets.argo_rules import DETAILS
from heartline.cohort.targets.base import as_list, pruned
from heartline.cohort.targets.composition import GENDERS, PROCEDURES, STAGES
from heartline.cohort.targets.mcode import treated_conditions
from heartline.cohort.values import MappingError, days_between, months_between, parse_date

_DRUG_TABLES = {kind: table for kind, table in DETAILS.items() if kind not in PROCEDURES.values()}
_ROMAN = {"1": "I", "2": "II", "3": "III", "4": "IV"}


class Submission:
    """One valid packet: `donor` is the packet of the target argo, and `left` is what it could not take."""

    def __init__(self, packet: Packet, tables: Tables) -> None:
        self.left = left = pruned(packet)
        self.findings: list[Finding] = []
        self._tables = tables
        subject, conditions = left["subject"], as_list(left.get("cancer_condition"))
        self._diagnosed = {condition["id"]: condition.get("date_of_diagnosis") for condition in conditions}

        self.donor = self._row("donor", subject, submitter_donor_id=subject.pop("id"))
        if left["id"] == self.donor["submitter_donor_id"]:
            del left["id"]
        if "deceased" in subject or "date_of_death" in left:
            self.donor["vital_status"] = "Deceased" if subject.pop("deceased", True) else "Alive"
        first = min(self._diagnosed.values(), key=lambda day: day or "", default=None)
        self._derive("donor", self.donor, "survival_time", _days(first, left.get("date_of_death")))

        self.donor["primary_diagnosis"] = [self._diagnosis(condition) for condition in conditions]
        self.donor["treatment"] = [
            *map(self._procedure, left.get("cancer_related_procedures", [])),
            *map(self._medication, left.get("medication_statement", [])),
        ]
        self._specimens(left.get("genomics_report", {}).get("genetic_specimen", []))

    def _diagnosis(self, condition: Packet) -> Packet:
        table = "primary_diagnosis"
        row = self._row(table, condition, submitter_primary_diagnosis_id=condition.pop("id"))
        self._carry(table, row, "cancer_type_code", condition, "code", lambda term: _code(term, "icd-?10"))
        self._carry(table, row, "laterality", condition, "laterality")
        born, diagnosed = _day(self.left["subject"].get("date_of_birth")), _day(condition.get("date_of_diagnosis"))
        self._derive(
            table, row, "age_at_diagnosis", months_between(born, diagnosed) // 12 if born and diagnosed else None
        )
        # ARGO has room for one clinical staging.
        if staging := next((item for item in condition.get("tnm_staging", []) if item["tnm_type"] == "clinical"), None):
            del staging["tnm_type"], staging["cancer_condition"]
            for key, name in STAGES.items():
                stage = staging.get(key, {})
                self._carry(table, row, f"clinical_{name}", stage, "data_value", _stage)
                self._carry(table, row, "clinical_tumour_staging_system", stage, "staging_system")
        return row

    def _treatment(self, entity: Packet, kind: str) -> Packet:
        reasons = treated_conditions(entity, self._diagnosed)
        row = self._row("treatment", entity, submitter_treatment_id=entity.pop("id"), treatment_type=kind)
        if len(reasons) == 1:
            row.setdefault("submitter_primary_diagnosis_id", reasons[0])
            entity.pop("reason_reference", None)
        dates = entity.get("extra_properties", {}) | entity
        start, diagnosed = dates.get("start_date"), self._diagnosed.get(row.get("submitter_primary_diagnosis_id"))
        self._derive("treatment", row, "treatment_start_interval", _days(diagnosed, start))
        self._derive("treatment", row, "treatment_duration", _days(start, dates.get("end_date")))
        self._carry("treatment", row, "treatment_intent", entity, "treatment_intent")
        return row

    def _procedure(self, procedure: Packet) -> Packet:
        table = "radiation" if procedure["procedure_type"] == "radiation" else "surgery"
        row = self._treatment(procedure, PROCEDURES[procedure.pop("procedure_type")])
        details = row[table] = self._row(table, procedure, submitter_treatment_id=row["submitter_treatment_id"])
        if table == "radiation":
            self._carry(table, details, "radiation_therapy_modality", procedure, "code")
            self._carry(table, details, "anatomical_site_irradiated", procedure, "body_site")
        else:
            self._carry(table, details, "surgery_type", procedure, "code")
        return row

    def _medication(self, medication: Packet) -> Packet:
        kind = str(medication.get("extra_properties", {}).get("treatment_type")).capitalize()
        if kind not in _DRUG_TABLES:
            message = f"is left out, as its extra_properties.treatment_type is none of: {', '.join(_DRUG_TABLES)}"
            self.findings.append(Finding(("medication_statement",), message, "warning"))
            return {}
        table, row = _DRUG_TABLES[kind], self._treatment(medication, kind)
        drug = row[table] = self._row(table, medication, submitter_treatment_id=row["submitter_treatment_id"])
        name = medication["medication_code"]["label"]
        if self._carry(
            table, drug, "drug_rxnormcui", medication, "medication_code", lambda term: _code(term, "rxnorm")
        ):
            self._derive(table, drug, "drug_name", name)
        return row

    def _specimens(self, specimens: list[Packet]) -> None:
        """mCODE knows too little of a specimen for either table, so only its extra properties call for a row."""
        sex = self.left["subject"].get("sex")
        for specimen in specimens:
            name, extras = specimen["id"], specimen.get("extra_properties", {})
            if "submitter_sample_id" in extras:
                table = "sample_registration"
                self.donor.setdefault(table, []).append(row := self._row(table, specimen, submitter_specimen_id=name))
                self._carry(table, row, "specimen_type", specimen, "specimen_type")
                self._carry(table, row, "specimen_tissue_source", specimen, "collection_body")
                if self._derive(table, row, "gender", GENDERS.get(sex)):
                    self.left["subject"].pop("sex", None)
                specimen.pop("id")
            if "specimen_acquisition_interval" in extras:
                table = "specimen"
                self.donor.setdefault(table, []).append(row := self._row(table, specimen, submitter_specimen_id=name))
                if len(self._diagnosed) == 1:
                    row.setdefault("submitter_primary_diagnosis_id", *self._diagnosed)
                self._carry(table, row, "specimen_laterality", specimen, "laterality")
                specimen.pop("id", None)

    def _row(self, table: str, entity: Packet, **row: Any) -> Packet:
        """Start a row, with each extra property that is named after one of the table's fields."""
        extras = entity.get("extra_properties", {})
        for key in [key for key in extras if key in self._tables.get(table, ())]:
            self._carry(table, row, key, extras, key)
        return row

    def _carry(
        self, table: str, row: Packet, field: str, source: Packet, key: str, convert: Callable[[Any], Any] | None = None
    ) -> bool:
        if key in source and self._derive(table, row, field, (convert or _label)(source[key])):
            del source[key]
            return True
        return False

    def _derive(self, table: str, row: Packet, field: str, value: Any) -> bool:
        """Fill an empty field, if ARGO takes the value. True if the row then holds it."""
        if value is not None and field in self._tables.get(table, ()):
            with suppress(MappingError):
                text = self._tables[table][field].text(value)
                return bool(row.setdefault(field, text) == text)
        return False


def _label(value: Any) -> Any:
    if isinstance(value, list):
        return [_label(item) for item in value]
    if isinstance(value, dict) and isinstance(value.get("label"), str):
        # SNOMED CT's full names end in their hierarchy.
        return re.sub(r" \((qualifier value|finding|procedure|body structure|specimen)\)$", "", value["label"])
    return value


def _code(term: Packet, system: str) -> str | None:
    """The code alone, if the term is from that system. Nothing is translated between systems."""
    prefix, _, code = term["id"].rpartition(":")
    return code if re.search(system, prefix, re.IGNORECASE) else None


def _stage(term: Packet) -> str:
    label = re.sub(r"^[cp](?=[TNM])| category$", "", _label(term))
    if "snomed" in term["id"].lower():  # which writes AJCC's numerals as digits
        label = re.sub(r"(?<=^Stage )[1-4]", lambda digit: _ROMAN[digit[0]], label)
    return f"Stage {label}" if re.match("[0I]", label) else label


def _day(moment: str | None) -> tuple[int, ...] | None:
    with suppress(MappingError):
        if isinstance(moment, str) and len(moment) >= len("2020-04-25"):
            return parse_date(moment[:10], None)
    return None


def _days(start: str | None, end: str | None) -> int | None:
    first, last = _day(start), _day(end)
    return days_between(first, last) if first and last else None
