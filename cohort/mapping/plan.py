"""Turning a template's rules into a tree of calls that has the packet's shape, checked against the sheets."""

from collections.abc import Collection
from dataclasses import dataclass, field

from heartline.cohort.mapping.calls import Binder, Call, is_switched_off, required
from heartline.cohort.mapping.context import CALCULATED
from heartline.cohort.mapping.manifest import Manifest
from heartline.cohort.mapping.template import INDEX, Rule
from heartline.cohort.sheets.sheet import Sheet
from heartline.cohort.sheets.tabs import find_name
from heartline.common.errors import InputError


@dataclass(eq=False)
class Node:
    """A value (`call`), an object (`children`), a list (`blocks`), or a list's block (index `call` and `children`)."""

    rule: Rule  # the first to name it
    required: bool = False
    term: bool = False
    call: Call | None = None
    children: dict[str, "Node"] = field(default_factory=dict)
    blocks: list["Node"] = field(default_factory=list)
    sheets: set[str] = field(default_factory=set)  # that the rules at and below it read
    constant: bool = True  # none of them reads a cell


class Plan:
    def __init__(
        self, manifest: Manifest, rules: list[Rule], sheets: list[Sheet], date_fields: Collection[str]
    ) -> None:
        """`date_fields` are the target's fields that hold one whole date."""
        self.sheets = {sheet.name: sheet for sheet in sheets}
        self.indexed = any(INDEX in rule.keys for rule in rules if rule.function)
        self.listed: set[str] = set()  # the sheets whose rows become elements of a list
        self._binder = binder = Binder(manifest, self.sheets, date_fields, indexed=self.indexed)
        self.functions, self.warnings, self.used = binder.functions, binder.warnings, binder.used

        self.reference = binder.bind(manifest.reference_rule) if manifest.reference_rule else None
        self.root = Node(rules[0])
        parts_in_use = [rule.keys[:-1] for rule in rules if rule.function]
        for rule in rules:
            if rule.function:
                self._add(rule)
            elif rule.text or (rule.required and rule.keys[:-1] in parts_in_use):
                self._binder.warn(rule, "has no {function(column)}, so it is not mapped")
        if self.indexed:
            self.root = self._root_block()

    def reads(self, sheet: Sheet) -> bool:
        """Whether the rules take anything from the sheet's rows, besides who they belong to."""
        columns = [column for column in sheet.columns if column != sheet.identifier] or sheet.columns
        return sheet.name in self.listed or any((sheet.name, column) in self.used for column in columns)

    def joined(self, sheet: str, column: str, parent: str) -> str | None:
        """The parent's column that a list's column must equal. The identifier may have another name on each sheet."""
        if column == self.sheets[sheet].identifier:
            return self.sheets[parent].identifier
        return find_name(column, self.sheets[parent].columns)

    def _root_block(self) -> Node:
        first, *others = self.root.children.values()
        if others or len(first.blocks) != 1:
            rule = next((node.rule for node in [first, *others] if not node.blocks), None)
            rule = rule or [*first.blocks, *others][-1].rule
            raise InputError(f"{rule.place}: with INDEX, every path must start in one list, such as DONOR.INDEX.")
        return first.blocks[0]

    def _add(self, rule: Rule) -> None:
        trail, sheet = [self.root], None
        for depth, (segment, key) in enumerate(zip(rule.segments, rule.keys, strict=True), 1):
            parent, last = trail[-1], depth == len(rule.keys)
            is_value = parent.call is not None and rule.keys[depth - 2] != INDEX
            clash = parent.children if key == INDEX else parent.blocks or (last and key in parent.children)
            # A `.0` list has no other keys.
            if is_value or clash or (parent.children and ("0" in parent.children) != (key == "0")):
                return self._binder.warn(rule, "is already mapped by an earlier rule, so this one is ignored")
            if key != INDEX:
                node = parent.children.setdefault(key, Node(rule))
            elif depth == 1:
                raise InputError(f"{rule.place}: INDEX needs the name of a list before it, such as DONOR.INDEX.")
            elif last:
                parent.blocks.append(node := Node(rule))
            elif not parent.blocks:
                path = ".".join(rule.keys[:depth])
                raise InputError(f"{rule.place}: a line '{path}, {{indexed_on(Sheet.column)}}' must come first.")
            elif (node := parent.blocks[-1]).call is None:
                if rule.required and not is_switched_off(node.rule.arguments[0]):
                    raise required(rule, f"no sheet has {', '.join(node.rule.arguments)}, for its list")
                return None  # The list's own rule has given the warning.
            else:
                sheet = node.call.sources[0].sheet
            marked = parent if key in (INDEX, "0") else node
            marked.required |= "*" in segment
            marked.term |= "+" in segment
            trail.append(node)

        call = trail[-1].call = self._binder.bind(rule, sheet)
        self._binder.results.add(rule.keys[-1])
        for node in trail:
            node.sheets.update(source.sheet for source in (call.sources if call else []))
            node.constant &= call is not None and call.constant
        if call and rule.keys[-1] == INDEX:
            self._check_index(call, sheet)
        return None

    def _check_index(self, call: Call, enclosing: str | None) -> None:
        if not call.sources or (source := call.sources[0]).sheet == CALCULATED:
            raise InputError(f"{call.rule.place}: a list takes its rows from a sheet, as in indexed_on(Sheet.column).")
        self.listed.add(source.sheet)
        if enclosing and (shared := self.joined(source.sheet, source.column, enclosing)):
            self.used.add((enclosing, shared))
        elif enclosing:
            self._binder.warn(call.rule, f"joins on the column {source.column}, which the sheet {enclosing} lacks")
