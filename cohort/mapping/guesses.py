"""A first mapping: for each of a target's fields, the call that the sheets suggest."""

import re
from collections import defaultdict
from contextlib import suppress
from typing import Any

from heartline.cohort.mapping.matching import LIKELY, likeness, words
from heartline.cohort.sheets.sheet import Sheet
from heartline.cohort.sheets.tabs import plain
from heartline.cohort.targets.base import ROOT, Slot
from heartline.cohort.values import MappingError, parse_date, proven_order

_FUNCTIONS = {"date": "iso_date", "interval": "date_interval", "integer": "integer", "number": "floating"}
_FUNCTIONS |= {"boolean": "boolean", "texts": "pipe_delim"}
_SYSTEMS = {"icd": "ICD10", "rxnorm": "RxNorm", "snomed": "SNOMED", "loinc": "LOINC"}
_COMMON = {"yes", "no", "unknown", "other", "not applicable", "not available"}
_OWN_ID = ("id", "subject.id", "submitter_donor_id")
Place = tuple[Sheet, str]


class Guesses:
    """The first sheet has a row for each individual."""

    def __init__(self, slots: list[Slot], sheets: list[Sheet]) -> None:
        self.calls: dict[str, str] = {}  # by the slot's path
        self.manifest: dict[str, Any] = {"lookups": {}}
        self._sheets, self._places = sheets, dict[str, Place]()
        self._lists: dict[str, list[Slot]] = defaultdict(list)  # the slots right under each list
        for slot in slots:
            self._lists[slot.path.removesuffix(".INDEX").rpartition(".INDEX")[0] + ".INDEX"].append(slot)
        self._fill(ROOT, (sheets[0], str(sheets[0].identifier)))

        every_cell = (cell for sheet in sheets for row in sheet.rows for cell in row)
        self.manifest["date_format"] = proven_order([every_cell])
        by_key = {_key(path): place for path, place in self._places.items()}
        if "date_resolution" in by_key and "date_of_diagnosis" in by_key:
            columns = ", ".join(_argument(by_key[key]) for key in ("date_resolution", "date_of_diagnosis"))
            self.manifest["reference_date"] = f"earliest_date({columns})"

    def unused(self) -> dict[str, list[str]]:
        used = {(sheet.name, column) for sheet, column in self._places.values()}
        unused = {
            sheet.name: [name for name in sheet.columns if (sheet.name, name) not in used and name != sheet.identifier]
            for sheet in self._sheets
        }
        return {sheet: columns for sheet, columns in unused.items() if columns}

    def _fill(self, path: str, index: Place) -> None:
        sheet = index[0]
        self._places[path], self.calls[path] = index, f"indexed_on({_argument(index)})"
        # Another sheet with one row for each individual serves the outermost list as well.
        sheets = [each for each in self._sheets if each is sheet or (path == ROOT and _has_one_row_each(each))]
        for slot, (_, place) in self._matches(path, sheets).items():
            self._places[slot.path], self.calls[slot.path] = place, self._call(slot, place)
        for slot in self._lists[path]:
            if _field(slot, path) in _OWN_ID and path == ROOT:
                self._places[slot.path], self.calls[slot.path] = index, f"single_val({_argument(index)})"
            elif slot.kind == "list" and (child := self._sheet_for(slot.path)) and (column := _join(child, sheet)):
                self._fill(slot.path, (child, column))

    def _sheet_for(self, path: str) -> Sheet | None:
        """A sheet that is named like the list, or has several of its fields and is named like no other list."""
        others = [other for other in self._lists if not other.startswith(path) and other != ROOT]

        def score(sheet: Sheet) -> float:
            named = likeness(_key(path), sheet.name)
            if any(likeness(_key(other), sheet.name) > named for other in others):
                return 0
            if any(_key(other) == _key(path) and self._places.get(other, [None])[0] is sheet for other in others):
                return 0  # Its rows are listed at another depth.
            found = [score for slot, (score, _) in self._matches(path, [sheet]).items() if "id" not in _key(slot.path)]
            return sum(found) + 2 * named if len(found) + bool(named) > 1 else 0

        best = max(self._sheets[1:], key=score, default=None)
        return best if best and score(best) else None

    def _matches(self, path: str, sheets: list[Sheet]) -> dict[Slot, tuple[float, Place]]:
        """The likeliest pairs first. A column fills one field."""
        slots = [slot for slot in self._lists[path] if slot.kind not in ("list", "terms")]
        pairs = [
            (score, slot, sheet, column)
            for slot in slots
            if not (path == ROOT and _field(slot, path) in _OWN_ID)
            for sheet in sheets
            for column in sheet.columns
            if column != sheet.identifier
            if (score := _likeness(slot, path, sheet, column)) >= LIKELY and _suits(slot, sheet.cells(column))
        ]
        matches: dict[Slot, tuple[float, Place]] = {}
        taken = set()
        for score, slot, sheet, column in sorted(pairs, key=lambda pair: -pair[0]):
            if slot not in matches and (sheet.name, column) not in taken:
                matches[slot] = score, (sheet, column)
                taken.add((sheet.name, column))
        return matches

    def _call(self, slot: Slot, place: Place) -> str:
        argument, cells = _argument(place), set(place[0].cells(place[1])) - {""}
        if slot.kind == "term":
            system = next((name for word, name in _SYSTEMS.items() if word in place[1].lower()), "LOCAL")
            return f"coded({argument}, '{system}')"
        # Only cells that spell or begin an allowed value are copied, so no one's data reaches the manifest.
        table = {cell: found for cell in sorted(cells) if (found := _allowed(cell, slot.allowed))}
        if slot.kind == "text" and any(cell != value for cell, value in table.items()):
            name = _key(slot.path)
            self.manifest["lookups"].setdefault(name, {}).update(table)
            return f"lookup({argument}, '{name}')"
        return f"{_FUNCTIONS.get(slot.kind, 'single_val')}({argument})"


def _field(slot: Slot, path: str) -> str:
    return re.sub(r"[*+]", "", slot.path.removeprefix(f"{path}."))


def _key(path: str) -> str:
    return re.sub(r"[*+]", "", path.removesuffix(".INDEX").removesuffix(".data_value*+").rpartition(".")[2])


def _likeness(slot: Slot, path: str, sheet: Sheet, column: str) -> float:
    holder = [_key(path) if path != ROOT else "", *_field(slot, path).removesuffix(".data_value").split(".")[:-1]][-1]
    key, cells = _key(slot.path), set(sheet.cells(column)) - {""}
    score = likeness(key, column, [holder, sheet.name])
    if "id" in words(column) - words(key):
        return 0
    if words(key) <= {"id", "code", "start", "date"}:
        # Such a field takes its meaning from the object that holds it, so the sheet must be about that.
        if not likeness(holder, sheet.name, [holder, sheet.name]) and not words(holder) & words(column):
            return 0
        is_own_id = key == "id" and "id" in words(column) and len(cells) == len(sheet.rows)
        score = max(
            score, LIKELY * (is_own_id or slot.kind == "date" or (words(column) == words(holder) and key == "code"))
        )
    if slot.allowed and cells:
        # Cells that spell the allowed values say more than a name does, unless any field might have them.
        listed = {plain(cell) for cell in cells} <= set(map(plain, slot.allowed))
        score = max(score, 0.7) if listed and not {cell.lower() for cell in cells} <= _COMMON else score
    return score + 0.005 * ("*" in slot.path)


def _suits(slot: Slot, cells: list[str]) -> bool:
    """Dates go to date fields, and nowhere else."""
    filled = [cell for cell in cells[:200] if cell]
    dates = 0
    for cell in filled:
        for order in ("DMY", "MDY"):
            with suppress(MappingError):
                dates += len(parse_date(cell, order, 1900)) > (slot.kind not in ("date", "interval"))
                break
    return not filled or (2 * dates > len(filled)) == (slot.kind in ("date", "interval"))


def _allowed(cell: str, allowed: tuple[str, ...]) -> str | None:
    same = [value for value in allowed if plain(value) == plain(cell)]
    begun = same or [value for value in allowed if plain(value).startswith(plain(cell))]
    return begun[0] if len(begun) == 1 else None


def _has_one_row_each(sheet: Sheet) -> bool:
    names = sheet.cells(str(sheet.identifier))
    return len(set(names)) == len(names)


def _join(child: Sheet, parent: Sheet) -> str | None:
    """An id that tells the parent's rows apart and that the child has too, or else the identifier if that does."""
    for name in parent.columns:
        cells, own = parent.cells(name), child.column(name)
        is_key = name != parent.identifier and "id" in words(name) and len(set(cells)) == len(cells)
        if is_key and own and not set(cells).isdisjoint(child.cells(own)):
            return own
    return child.identifier if _has_one_row_each(parent) else None


def _argument(place: Place) -> str:
    text = " ".join(f"{place[0].name}.{place[1]}".split())
    return f'"{text}"' if re.search("[,;]", text) else text
