"""Reading the rows of a request to the model server, for a model that was trained on a user's own table."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from heartline.common.errors import InputError
from heartline.processing.columns import TABLE_ROW
from heartline.processing.engine.shard import open_shard
from heartline.processing.features.vocabulary import Term
from heartline.processing.output.code_table import CodeTable
from heartline.processing.readers.columns import plain_name
from heartline.processing.study import Study
from heartline.processing.table.codes import code_table
from heartline.processing.table.roles import INPUT_ROLES, OUTCOME_ROLES, TableProfile
from heartline.processing.table.rows import NO_NUMBER, input_column, typed_rows
from heartline.processing.text_table import TextTable

Row = Mapping[str, Any]


class TableRequests:
    """Reads requests for one model, from its `study`, `vocabulary` and `profile`."""

    def __init__(self, study: Study, vocabulary: list[Term], profile: dict[str, Any]) -> None:
        self._study, self._vocabulary, self._profile = study, vocabulary, TableProfile.stored(profile)
        columns = self._profile.columns
        self._inputs = [each.name for each in self._profile.having(*INPUT_ROLES)]
        without_outcome = [each.name for each in columns if each.role not in OUTCOME_ROLES]
        self._layouts = [[each.name for each in columns], without_outcome, self._inputs]

    def are_own(self, rows: Sequence[Row]) -> bool:
        """Whether these are rows of the table, and not of the feature table that was made from it."""
        codes = {term.code for term in self._vocabulary}
        return not any(name == TABLE_ROW or name.rpartition(":")[0] in codes for name in rows[0])

    def read_csv(self, text: str, in_batch: bool) -> tuple[list[dict[str, Any]], bool]:
        """The rows, and whether they had a header. Without one, their number of fields tells their columns."""
        try:
            lines = [line for line in csv.reader(io.StringIO(text, newline=""), strict=True) if line]
        except csv.Error:
            raise InputError("The body is not valid CSV. Check its quotes.") from None
        first = [plain_name(cell) for cell in lines[0]] if lines else []
        has_header = (
            2 * sum(plain_name(name) in first for name in self._inputs) > len(self._inputs) or "tablerow" in first
        )
        layout = next((each for each in self._layouts if len(each) == len(first)), [])
        # The rest of a split file arrives without its header, and would be read in the wrong order.
        if has_header and in_batch and first != [plain_name(name) for name in layout]:
            raise InputError(f"In a batch transform the columns must be, in this order: {', '.join(self._inputs)}.")
        rows = lines[1:] if has_header else lines
        if not rows:
            raise InputError("The request holds no rows.")
        names = lines[0] if has_header else layout
        if len(set(names)) < len(names):
            raise InputError("The header names a column twice.")
        for number, line in enumerate(rows, 1):
            if len(line) != len(names):
                raise InputError(
                    f"Row {number} has {len(line)} fields. Send a header, or the table's columns in their order, or "
                    f"these {len(self._inputs)}: {', '.join(self._inputs)}."
                )
        return [dict(zip(names, line, strict=True)) for line in rows], has_header

    def inputs(self, rows: Sequence[Row]) -> tuple[pd.DataFrame, CodeTable]:
        """Every row's inputs. One fault refuses the request, since the answer has a risk for each row."""
        table = TextTable.of_objects(rows)
        needed = {input_column(table, each) or each.name for each in self._profile.having(*INPUT_ROLES)}
        for number, row in enumerate(rows, 1):
            if absent := needed - {name.strip() for name in row}:
                raise InputError(f"Row {number}: '{min(absent)}' is absent. Send a value that is not known as null.")
        with open_shard() as shard:
            typed = typed_rows(shard, table, self._profile, self._study, with_outcomes=False)
        faults = {
            (name, "must be a number"): cells for (name, what), cells in typed.odd_cells.items() if what == NO_NUMBER
        }
        if name := typed.names.get("date"):
            faults[name, "must be a date"] = table.given(name).notna() & typed.rows["index_date"].isna()
        for (name, words), is_faulty in faults.items():
            if is_faulty.any():
                raise InputError(f"Row {is_faulty.argmax() + 1}: '{name}' {words}.")
        return typed.rows, code_table(typed.codes, self._vocabulary)
