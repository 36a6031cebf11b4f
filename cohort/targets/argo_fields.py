"""ICGC-ARGO's tables and fields: our own outline, or the whole dictionary that the user names."""

import operator
import re
import tomllib
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any

from heartline.cohort.files import read_json
from heartline.cohort.targets.base import as_list
from heartline.cohort.values import MappingError, parse_integer, parse_number
from heartline.common.errors import InputError

_KINDS = {":int": "integer", ":num": "number"}  # as argo_fields.toml marks them
_LIMITS = {
    "min": (operator.ge, "at least"),
    "max": (operator.le, "at most"),
    "exclusiveMin": (operator.gt, "above"),
    "exclusiveMax": (operator.lt, "below"),
}


@dataclass
class Field:
    kind: str  # string, integer or number
    required: bool
    many: bool
    codes: dict[str, str] = field(default_factory=dict)  # by their lower case
    pattern: re.Pattern[str] | None = None
    limits: dict[str, float] = field(default_factory=dict)
    scripts: list[str] = field(default_factory=list)  # each a reference such as #/script/donor/x, or JavaScript

    def text(self, value: Any) -> str:
        """The value as a submission file spells it. Raises MappingError if the field cannot hold it."""
        items = as_list(value)
        if self.many:
            items = [part for item in items for part in (item.split("|") if isinstance(item, str) else [item])]
        elif len(items) > 1:
            raise MappingError("takes one value, not a list")
        return "|".join(dict.fromkeys(map(self._item, items)))

    def _item(self, value: Any) -> str:
        if isinstance(value, dict | list):
            raise MappingError("must be plain text or a number")
        text = ("Yes" if value else "No") if isinstance(value, bool) else str(value).strip()
        if self.kind in ("integer", "number"):
            digits = value if isinstance(value, str) else text  # A NumberText would lose its decimal mark in `text`.
            number = parse_integer(digits) if self.kind == "integer" else float(parse_number(digits))
            for name, limit in self.limits.items():
                holds, words = _LIMITS[name]
                if not holds(number, limit):
                    raise MappingError(f"must be {words} {limit}")
            text = str(number).removesuffix(".0")
        if self.codes and text.lower() not in self.codes:
            few = len(self.codes) < 9
            raise MappingError(f"must be one of: {', '.join(self.codes.values())}" if few else "is not on ARGO's list")
        if self.pattern and not self.pattern.search(text):
            raise MappingError(f"must match {self.pattern.pattern}")
        if re.search(r"[\t\r\n]", text):
            raise MappingError("holds a tab or a line break, which a submission file cannot")
        if "|" in text:
            raise MappingError("holds a bar, at which the portal would split it into several values: reword it")
        return self.codes.get(text.lower(), text)


Tables = dict[str, dict[str, Field]]


def outline() -> Tables:
    facts = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    tables: Tables = {}
    for table, names in facts["tables"].items():
        for entry in ["program_id*", "submitter_donor_id*", *names.split()]:
            name = re.split(r"[:\[*]", entry)[0]
            patterns = [pattern for ending, pattern in facts["patterns"].items() if name.endswith(ending)]
            tables.setdefault(table, {})[name] = Field(
                kind=next((kind for mark, kind in _KINDS.items() if mark in entry), "string"),
                required="*" in entry,
                many="[]" in entry,
                codes={code.lower(): code for code in facts["codes"].get(name, "").split("|") if code},
                pattern=re.compile(patterns[0], re.ASCII) if patterns else None,
            )
    return tables


def read_dictionary(source: Path) -> Tables:
    """Read a checkout of icgc-argo/argo-dictionary, or the one JSON file that it compiles to and the portal serves."""
    advice = "Name the dictionary's compiled JSON, or a checkout of icgc-argo/argo-dictionary."
    schemas, references = _compiled(source, advice) if source.is_file() else _checkout(source)

    def follow(value: Any) -> Any:
        if isinstance(value, list):
            return [item for entry in value for item in as_list(follow(entry))]
        # A checkout keeps its scripts as files, which argo_scripts.py finds by their references.
        is_file = str(value).startswith("#/script/") and "script" not in references
        if isinstance(value, str) and value.startswith("#/") and not is_file:
            return follow(reduce(operator.getitem, value.split("/")[1:], references))
        return value

    def read(entry: dict[str, Any]) -> Field:
        rules = entry.get("restrictions", {})
        return Field(
            kind=entry["valueType"],
            required=rules.get("required", False),
            many=entry.get("isArray", False),
            codes={str(code).lower(): str(code) for code in follow(rules.get("codeList", []))},
            pattern=re.compile(follow(rules["regex"])) if "regex" in rules else None,
            limits={name: limit for name, limit in rules.get("range", {}).items() if name in _LIMITS},
            scripts=list(map(str, as_list(follow(rules.get("script"))))),
        )

    tables: Tables = {}
    for name, schema in schemas.items():
        try:
            tables[name] = {entry["name"]: read(entry) for entry in schema["fields"]}
        except (KeyError, TypeError, ValueError, AttributeError, re.error, RecursionError):
            raise InputError(f"{source}: {name} is no ARGO table, or its references are missing. {advice}") from None
    if "donor" not in tables:
        raise InputError(f"{source} has no {'table donor' if source.is_file() else 'schemas/donor.json'}. {advice}")
    return tables


def _checkout(folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    schemas = {file.stem: read_json(file) for file in sorted(folder.glob("schemas/*.json"))}
    return schemas, {file.stem: read_json(file) for file in folder.glob("references/*.json")}


def _compiled(file: Path, advice: str) -> tuple[dict[str, Any], dict[str, Any]]:
    try:
        (whole,) = as_list(read_json(file))  # Lectern, which serves the dictionary, answers with a list.
        whole = whole.get("dictionary", whole)
        return {schema["name"]: schema for schema in whole["schemas"]}, dict(whole.get("references") or {})
    except (KeyError, TypeError, ValueError, AttributeError):
        raise InputError(f"{file} does not hold one dictionary with its 'schemas'. {advice}") from None
