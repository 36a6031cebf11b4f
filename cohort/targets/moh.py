"""The Marathon of Hope (MoH) clinical model, checked against the user's OpenAPI file."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import SchemaError, ValidationError, best_match
from referencing import Registry
from referencing.exceptions import Unresolvable

from heartline.cohort.files import read_yaml
from heartline.cohort.problems import REQUIRED, UNKNOWN_FIELD, FieldPath, Finding, Packet
from heartline.cohort.targets import moh_rules
from heartline.cohort.targets.base import Schema, Target, TemplateField, objects, resolved, schema_fields
from heartline.common.errors import InputError

_DONOR_SCHEMAS = ("DonorWithClinicalDataSchema", "DonorWithClinicalData")
KATSU_SCHEMA = (
    "https://raw.githubusercontent.com/CanDIG/katsu/develop/chord_metadata_service/mohpackets/docs/schemas/schema.yml"
)


class MohEntity:
    """An object's schema, taken apart.

    Most values recur across a cohort, so checking each field's distinct values once is many times faster than checking
    whole donors.
    """

    def __init__(self, schema: Schema, document: Schema) -> None:
        Draft202012Validator.check_schema(schema)
        # An empty registry fetches nothing: references stay within the file.
        validator = Draft202012Validator(document, registry=Registry())
        self.schema = schema
        self._fields = {key: validator.evolve(schema=field) for key, field in schema["properties"].items()}
        self._faults: dict[tuple[str, object], str | None] = {}
        self._lists: dict[str, MohEntity] = {}
        for key, field in schema["properties"].items():
            field = resolved(field, document)
            if set(field) <= {"type", "items", "title", "description", "default"} and "items" in field:
                item = resolved(field["items"], document)
                if "properties" in item:
                    self._lists[key] = MohEntity(item, document)
        rest = {key: rule for key, rule in schema.items() if key not in ("required", "type", "title", "description")}
        known = dict.fromkeys(self._fields, True)
        self._whole = validator.evolve(schema=rest | {"properties": known}) if len(rest) > 1 else None

    def check(self, entity: Packet, path: FieldPath) -> Iterator[Finding]:
        yield from (Finding((*path, key), REQUIRED) for key in self.schema.get("required", ()) if key not in entity)
        if self._whole:
            yield from (Finding(path, _wording(error)) for error in self._whole.iter_errors(entity))
        for key, value in entity.items():
            if key not in self._fields:
                yield Finding((*path, key), UNKNOWN_FIELD, "warning")
            elif key in self._lists and isinstance(value, list) and all(isinstance(item, dict) for item in value):
                for place, item in objects(entity, key, path):
                    yield from self._lists[key].check(item, place)
            elif fault := self._fault(key, value):
                yield Finding((*path, key), fault)

    def _fault(self, key: str, value: Any) -> str | None:
        seen = key, value if type(value) is str else (repr(value),)
        if seen not in self._faults:
            error = best_match(self._fields[key].iter_errors(value))
            self._faults[seen] = _wording(error) if error else None
        return self._faults[seen]


def _wording(error: ValidationError) -> str:
    """jsonschema's own messages quote the value."""
    if causes := [cause for cause in error.context or () if cause.validator_value != "null"]:
        return _wording(causes[0])
    if error.validator == "enum" and isinstance(allowed := error.validator_value, list):
        return f"must be one of: {', '.join(map(str, allowed))}" if len(allowed) < 9 else "is not on the schema's list"
    return f"breaks the schema's rule '{error.validator}: {error.validator_value}'"


class Moh(Target):
    def __init__(self, file: Path, schema_class: str, url: str | None) -> None:
        """`url` is where CanDIG's ingest can fetch the same schema."""
        self._file, self._version_3 = file, schema_class == "MoHSchemaV3"
        self._envelope = {"openapi_url": url or KATSU_SCHEMA, "schema_class": schema_class}
        self._document = read_yaml(file)
        try:
            schemas = self._document["components"]["schemas"]
            self._donor = MohEntity(next(schemas[name] for name in _DONOR_SCHEMAS if name in schemas), self._document)
        except (KeyError, TypeError, AttributeError, StopIteration, SchemaError, RecursionError):
            raise InputError(f"{file} is not an OpenAPI file with a whole, valid {_DONOR_SCHEMAS[0]}.") from None
        self._ids: set[tuple[str, str]] = set()
        self._totals: Counter[str] = Counter()
        self._missing: Counter[tuple[str, str]] = Counter()
        self._removed: Counter[tuple[str, str]] = Counter()
        self._incomplete: list[str] = []

    def add(self, packet: Packet, failed: Collection[FieldPath] = ()) -> Iterator[Finding]:
        try:
            yield from self._donor.check(packet, ())
        except Unresolvable as error:
            raise InputError(f"{self._file} refers to {error.ref}, which is not in that file.") from None
        complete, entities = True, list(moh_rules.entities(packet))
        yield from moh_rules.check_dates(entities)
        for kind, path, entity, _ in entities:
            if (key := moh_rules.IDS.get(kind)) and key in entity:
                name = kind, str(entity[key])
                if name in self._ids:
                    yield Finding((*path, key), "is used more than once")
                self._ids.add(name)
            if self._version_3:
                yield from moh_rules.check_version_3(kind, path, entity)
                gaps = [key for key in moh_rules.CORE[kind] if entity.get(key) in (None, "Not available")]
                self._totals[kind] += 1
                complete &= not gaps
                for gap in gaps:
                    self._missing[kind, gap] += 1
                    if entity.pop(gap, None):  # CanDIG's packets leave such a field out.
                        self._removed[kind, gap] += 1
        if not complete:
            self._incomplete.append(str(packet.get("submitter_donor_id")))

    def documents(self, packets: list[Packet]) -> dict[str, Any]:
        statistics = {"statistics": self.statistics()} if self._version_3 else {}
        return {"candig.json": self._envelope | {"donors": packets} | statistics}

    def statistics(self) -> dict[str, Any]:
        """How complete the fields that the model asks of everyone are, under CanDIG's names."""
        if not self._version_3:
            return {}
        donors = self._totals["donors"]
        return {
            "required_but_missing": {
                kind: {key: {"total": total, "missing": self._missing[kind, key]} for key in moh_rules.CORE[kind]}
                for kind, total in self._totals.items()
            },
            "schemas_used": list(self._totals),
            "schemas_not_used": [kind for kind in moh_rules.CORE if kind not in self._totals],
            "cases_missing_data": self._incomplete,
            "summary_cases": {"complete_cases": donors - len(self._incomplete), "total_cases": donors},
        }

    def losses(self) -> dict[str, list[dict[str, Any]]]:
        removed = [{"field": ".".join(field), "count": count} for field, count in sorted(self._removed.items())]
        return {"not_available": removed} if self._version_3 else {}

    def template_fields(self) -> Iterable[TemplateField]:
        return schema_fields(self._donor.schema, self._document)
