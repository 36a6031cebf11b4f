"""ICGC-ARGO's submission files.

A packet is a donor's row. Any key that names a table holds that table's rows, at any depth, and rows inherit the
ids of those that enclose them.
"""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from heartline.cohort.problems import REQUIRED, UNKNOWN_FIELD, FieldPath, Finding, Packet
from heartline.cohort.targets.argo_fields import outline, read_dictionary
from heartline.cohort.targets.argo_rules import check_row
from heartline.cohort.targets.argo_scripts import FAILED, FOLDER, Scripts
from heartline.cohort.targets.base import ROOT, Slot, Target, as_list, cell, objects, pruned
from heartline.cohort.values import MappingError

# The table that gives out each id.
_OWNERS = {
    "submitter_donor_id": "donor",
    "submitter_primary_diagnosis_id": "primary_diagnosis",
    "submitter_specimen_id": "specimen",
    "submitter_sample_id": "sample_registration",
    "submitter_treatment_id": "treatment",
    "submitter_follow_up_id": "follow_up",
}
# Where the blank template nests a table, if not under the donor.
_PARENTS = {"specimen": "primary_diagnosis", "treatment": "primary_diagnosis"} | dict.fromkeys(
    ("chemotherapy", "hormone_therapy", "immunotherapy", "radiation", "surgery"), "treatment"
)


class ArgoRow(NamedTuple):
    table: str
    path: FieldPath
    cells: dict[str, str]


class Argo(Target):
    def __init__(self, dictionary: Path | None, program_id: str | None) -> None:
        self.fields = read_dictionary(dictionary) if dictionary else outline()
        self._scripts = Scripts(dictionary, self.fields) if dictionary else None
        if not dictionary or not self._scripts:
            self.caveat = (
                "most of ARGO's code lists, ranges and rules were not checked: pass --dictionary to check them"
            )
        else:
            self.files = [*sorted(dictionary.glob("*/*.json")), *self._scripts.files]
            if absent := self._scripts.absent:
                self.caveat = (
                    f"{len(absent)} of ARGO's rules between fields were not run, as {dictionary / FOLDER} lacks "
                    "their scripts: name a whole checkout of the dictionary"
                )
        self._program_id = program_id
        self._rows: list[ArgoRow] = []
        self._ids: set[tuple[str, str, str]] = set()

    def add(self, packet: Packet, failed: Collection[FieldPath] = ()) -> list[Finding]:
        start = len(self._rows)
        inherited = {"program_id": self._program_id} if self._program_id else {}
        findings = list(self._flatten("donor", (), pruned(packet) or {}, inherited))
        rows = self._rows[start:]
        findings += self._check_ids(rows)
        faulty = {*failed, *(finding.path for finding in findings if finding.level == "error")}
        for table, path, cells in rows:
            ours = [finding for finding in check_row(table, path, cells, rows[0].cells) if finding.path not in faulty]
            findings += ours
            faulty.update(finding.path for finding in ours)
            for key, message in self._scripts.check(table, cells) if self._scripts else ():
                # Scripts count on the row's required fields, and fail without them.
                is_explained = message == FAILED and any(fault[:-1] == path for fault in faulty)
                if (*path, key) not in faulty and not is_explained:
                    findings.append(Finding((*path, key), message))
        return findings

    def _flatten(self, table: str, path: FieldPath, entity: Packet, inherited: dict[str, str]) -> Iterator[Finding]:
        fields = self.fields[table]
        cells = {key: value for key, value in inherited.items() if key in fields}
        self._rows.append(ArgoRow(table, path, cells))
        nested = []
        for key, value in entity.items():
            if key in fields:
                try:
                    cells[key] = fields[key].text(value)
                except MappingError as error:
                    cells[key] = cell(value)
                    yield Finding((*path, key), str(error))
            elif key in self.fields and all(isinstance(item, dict) for item in as_list(value)):
                nested.append(key)
            else:
                yield Finding((*path, key), UNKNOWN_FIELD)
        yield from (Finding((*path, key), REQUIRED) for key in fields if fields[key].required and key not in cells)
        ids = inherited | {key: value for key, value in cells.items() if key in _OWNERS or key == "program_id"}
        for key in nested:
            for place, child in objects(entity, key, path):
                yield from self._flatten(key, place, child, ids)

    def _check_ids(self, rows: list[ArgoRow]) -> Iterator[Finding]:
        ids = [(row, key, row.cells[key]) for row in rows for key in _OWNERS if key in row.cells]
        own = set()
        for row, key, name in ids:
            if row.table == _OWNERS[key]:
                in_program = row.cells.get("program_id", ""), key, name
                if (key, name) in own or (row.table == "donor" and in_program in self._ids):
                    yield Finding((*row.path, key), "is used more than once")
                elif in_program in self._ids:
                    yield Finding((*row.path, key), "is also used by another donor", "warning")
                own.add((key, name))
                self._ids.add(in_program)
        # Samples are registered before their specimens' clinical data exist.
        own |= {(key, name) for row, key, name in ids if row.table == "sample_registration" and "specimen" in key}
        for row, key, name in ids:
            if (key, name) not in own:
                yield Finding((*row.path, key), f"matches no {_OWNERS[key]} row of this donor")
        if not any(row.table == "sample_registration" for row in rows):
            message = "has no row, and ARGO takes a donor's data only once a sample is registered"
            yield Finding(("sample_registration",), message, "warning")

    def tables(self) -> dict[str, list[list[str]]]:
        tables: dict[str, list[list[str]]] = {}
        for table, _, cells in self._rows:
            header = list(self.fields[table])
            tables.setdefault(f"{table}.tsv", [header]).append([cells.get(key, "") for key in header])
        return tables

    def slots(self, table: str = "donor", path: str = ROOT, inherited: Collection[str] = ()) -> Iterator[Slot]:
        for key, field in self.fields[table].items():
            if key not in inherited:
                star = "*" if field.required and key != "program_id" else ""
                yield Slot(f"{path}.{key}{star}", field.kind.replace("string", "text"), tuple(field.codes.values()))
        ids = ["program_id", *inherited, *(key for key, owner in _OWNERS.items() if owner == table)]
        for child in self.fields:
            if child != "donor" and _PARENTS.get(child, "donor") == table:
                yield Slot(f"{path}.{child}.INDEX", "list")
                yield from self.slots(child, f"{path}.{child}.INDEX", ids)
