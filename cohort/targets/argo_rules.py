"""The rules that ARGO's portal applies to one donor's rows: identity, parents, specimens, staging and time.

argo_rules.toml has those that can be stated as data. All are checked with or without ARGO's dictionary.
"""

import re
import tomllib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from heartline.cohort.problems import NOT_MAPPED, FieldPath, Finding, Level

_RULES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
OWNERS: dict[str, str] = _RULES["owners"]
DETAILS: dict[str, str] = _RULES["details"]
_IDS = {table: key for key, table in OWNERS.items()}
_LOST_AFTER = "lost_to_followup_after_clinical_event_id"
# The field that gives each event's day, counted from its diagnosis.
_DAYS = {
    "treatment": "treatment_start_interval",
    "follow_up": "interval_of_followup",
    "specimen": "specimen_acquisition_interval",
}
_NEVER_NEGATIVE = (
    "survival_time",
    "treatment_duration",
    "age_at_diagnosis",
    "interval_of_followup",
    "relapse_interval",
)
_STAGINGS = {
    "primary_diagnosis": ["clinical"],
    "specimen": ["pathological"],
    "follow_up": ["recurrence", "posttherapy"],
}


class ArgoRow(NamedTuple):
    table: str
    path: FieldPath
    cells: dict[str, str]
    inherited: dict[str, FieldPath]  # where the packet gives the ids that the row takes from those around it

    def finding(self, key: str, message: str) -> Finding:
        return Finding(self.inherited.get(key, (*self.path, key)), message)

    def number(self, key: str) -> int | None:
        text = self.cells.get(key, "")
        return int(text) if re.fullmatch(r"-?[0-9]{1,9}", text) else None

    def has_type(self, treatment_type: str) -> bool:
        return treatment_type.lower() in self.cells.get("treatment_type", "").lower().split("|")


class DonorRules:
    """`rows` start with the donor's own. `mapped` has the tables and fields that any donor could have."""

    def __init__(self, rows: list[ArgoRow], mapped: Collection[str]) -> None:
        self._rows, self._donor = rows, rows[0]
        self._mapped = {*mapped, *(row.table for row in rows)}
        self._tables: dict[str, list[ArgoRow]] = defaultdict(list)
        self._by_id: dict[tuple[str, str | None], ArgoRow] = {}
        for row in rows:
            self._tables[row.table].append(row)
            if name := row.cells.get(_IDS.get(row.table, "")):
                self._by_id.setdefault((row.table, name), row)

    def findings(self) -> Iterator[Finding]:
        yield from self._identity()
        yield from self._survival()
        for row in self._rows:
            yield from self._parents(row)
            yield from self._time(row)
            for side in _STAGINGS.get(row.table, ()):
                yield from _staging(row, side)
        yield from self._specimens()
        yield from self._treatments()
        yield from self._loss_to_follow_up()

    def _parent(self, row: ArgoRow, table: str) -> ArgoRow | None:
        return self._by_id.get((table, row.cells.get(_IDS[table])))

    def _identity(self) -> Iterator[Finding]:
        for table, keys in _RULES["keys"].items():
            seen = set()
            for row in self._tables[table]:
                values, given = tuple(map(row.cells.get, keys)), [key for key in keys if key in row.cells]
                if given and values in seen:
                    others = f" with the same {' and '.join(given[:-1])}" if given[:-1] else ""
                    yield row.finding(given[-1], f"is used more than once in {table}{others}: keep one row")
                seen.add(values)
        for rule in _RULES["agreements"]:
            first: dict[str, ArgoRow] = {}
            for row in self._tables[rule["table"]]:
                earlier = first.setdefault(row.cells[rule["by"]], row) if rule["by"] in row.cells else row
                for key in rule["fields"]:
                    if key in row.cells and earlier.cells.get(key, row.cells[key]) != row.cells[key]:
                        message = f"differs from an earlier {row.table} row with the same {rule['by']}: check both"
                        yield row.finding(key, message)

    def _parents(self, row: ArgoRow) -> Iterator[Finding]:
        for key, table in OWNERS.items():
            # These two name a registered specimen, which needs no clinical data.
            is_registered = row.table in ("sample_registration", "surgery") and table == "specimen"
            if key in row.cells and not is_registered and not self._parent(row, table):
                yield row.finding(key, f"matches no {table} row of this donor")

    def _survival(self) -> Iterator[Finding]:
        donor, status = self._donor, self._donor.cells.get("vital_status")
        for key in ("cause_of_death", "survival_time"):
            if status == "Deceased" and key not in donor.cells:
                yield donor.finding(key, "is required for a donor who has died")
            elif status == "Alive" and key in donor.cells:
                yield donor.finding(key, "cannot be given for a donor who is alive")

    def _time(self, row: ArgoRow) -> Iterator[Finding]:
        """ARGO has no dates, but days since the diagnosis."""
        for key in _NEVER_NEGATIVE:
            if (row.number(key) or 0) < 0:
                yield row.finding(key, "is negative: check the order of the dates behind it")
        if row.table not in _DAYS or (day := row.number(key := _DAYS[row.table])) is None:
            return
        death = self._donor.number("survival_time") if self._donor.cells.get("vital_status") == "Deceased" else None
        if death is not None and day > death:
            yield row.finding(key, "is after the death, by survival_time")
        # A duration may count its first day too.
        elif death is not None and day + (row.number("treatment_duration") or 0) - 1 > death:
            yield row.finding("treatment_duration", "runs past the death, by survival_time: check both")
        if row.table == "follow_up":
            if (row.number("relapse_interval") or 0) > day:
                yield row.finding("relapse_interval", "is after the follow-up")
            treatment = self._parent(row, "treatment")
            start = treatment.number("treatment_start_interval") if treatment else None
            if day and start and day <= start:  # The portal compares no interval of 0.
                yield row.finding(key, "is not after the start of its treatment: check both")

    def _specimens(self) -> Iterator[Finding]:
        samples = self._tables["sample_registration"]
        if not samples:
            # If no donor has any, the samples may have gone to the portal earlier.
            level: Level = "error" if "sample_registration" in self._mapped else "warning"
            message = "has no row, and ARGO takes a donor's data only once a sample is registered"
            yield Finding(("sample_registration",), message, level)
            return
        key = "submitter_specimen_id"
        kinds = {row.cells.get(key): row.cells.get("tumour_normal_designation") for row in reversed(samples)}
        for row in self._tables["specimen"] + self._tables["surgery"]:
            if key in row.cells and row.cells[key] not in kinds:
                yield row.finding(key, "matches no sample_registration row of this donor")
        required, optional = _RULES["tumour"]["required"], _RULES["tumour"]["optional"]
        for row in self._tables["specimen"]:
            kind = kinds.get(row.cells.get("submitter_specimen_id"))
            if kind == "Normal":
                for key in filter(row.cells.__contains__, required + optional):
                    yield row.finding(key, "cannot be given for a normal specimen")
            elif kind == "Tumour":
                for key in required:
                    if key not in row.cells:
                        yield row.finding(key, "is required for the specimen of a tumour")
                diagnosis = self._parent(row, "primary_diagnosis")
                clinical, pathological = "clinical_tumour_staging_system", "pathological_tumour_staging_system"
                if diagnosis and clinical not in diagnosis.cells and pathological not in row.cells:
                    # The query goes to whichever of the two the sheets have a column for.
                    if pathological in self._mapped and clinical not in self._mapped:
                        yield row.finding(pathological, f"is required for a tumour whose diagnosis has no {clinical}")
                    else:
                        yield diagnosis.finding(clinical, f"is required when a tumour's specimen has no {pathological}")

    def _treatments(self) -> Iterator[Finding]:
        for kind, table in DETAILS.items():
            described = {row.cells.get("submitter_treatment_id") for row in self._tables[table]}
            for row in self._tables["treatment"]:
                if row.has_type(kind) and row.cells.get("submitter_treatment_id") not in described:
                    ending = ": add it, or correct the type" if table in self._mapped else f", which {NOT_MAPPED}"
                    yield row.finding("treatment_type", f"calls for a row in {table}{ending}")
            for row in self._tables[table]:
                treatment = self._parent(row, "treatment")
                if treatment and "treatment_type" in treatment.cells and not treatment.has_type(kind):
                    yield treatment.finding("treatment_type", f"must include {kind}, as there is a row in {table}")
        surgeries = Counter(row.cells.get("submitter_treatment_id") for row in self._tables["surgery"])
        for row in self._tables["surgery"]:
            if "submitter_specimen_id" not in row.cells and surgeries[row.cells.get("submitter_treatment_id")] > 1:
                yield row.finding("submitter_specimen_id", "is required when a treatment has several rows of surgery")
        for row in self._tables["radiation"]:
            if row.cells.get("radiation_boost", "").lower() == "yes":
                boosted = self._by_id.get(("treatment", row.cells.get("reference_radiation_treatment_id")))
                if not boosted or not boosted.has_type("Radiation therapy"):
                    message = "must name a radiation therapy of this donor, as this one is a boost"
                    yield row.finding("reference_radiation_treatment_id", message)

    def _loss_to_follow_up(self) -> Iterator[Finding]:
        """Nothing can be known of a donor after the event at which they were lost."""
        if not (name := self._donor.cells.get(_LOST_AFTER)):
            return
        if self._donor.cells.get("vital_status") == "Deceased":
            yield self._donor.finding(_LOST_AFTER, "cannot be given for a donor who has died")
        named = (self._by_id.get((table, name)) for table in ("treatment", "primary_diagnosis", "follow_up"))
        if not (last := next(filter(None, named), None)):
            yield self._donor.finding(_LOST_AFTER, "matches no treatment, diagnosis or follow-up of this donor")
            return
        diagnosis, message = self._parent(last, "primary_diagnosis"), f"is after the event that {_LOST_AFTER} names"
        for table, key in _DAYS.items():
            for row in self._tables[table]:
                # Days count from a diagnosis, so only the events of the same one can be compared.
                if self._parent(row, "primary_diagnosis") is diagnosis and _last_day(row) > _last_day(last):
                    yield row.finding(key, message)
        if diagnosis and (age := diagnosis.number("age_at_diagnosis")):
            for row in self._tables["primary_diagnosis"]:
                if (row.number("age_at_diagnosis") or 0) > age:
                    yield row.finding("age_at_diagnosis", message)


def _last_day(row: ArgoRow) -> int:
    return (row.number(_DAYS.get(row.table, "")) or 0) + (row.number("treatment_duration") or 0)


def _staging(row: ArgoRow, side: str) -> Iterator[Finding]:
    system, group = f"{side}_tumour_staging_system", f"{side}_stage_group"
    if system not in row.cells:
        if group in row.cells:
            yield row.finding(system, f"is required with {group}")
        return
    if group not in row.cells:
        yield row.finding(group, f"is required with {system}")
    is_ajcc = row.cells[system].upper().startswith("AJCC")
    for key in (f"{side}_{letter}_category" for letter in "tnm"):
        if is_ajcc and key not in row.cells:
            yield row.finding(key, "is required with AJCC staging")
        elif not is_ajcc and key in row.cells:
            yield row.finding(key, "cannot be given without AJCC staging")
