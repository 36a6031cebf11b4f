"""What the study's SQL over one row can read in records: the inputs, those that are excluded too, and any code's."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from heartline.common import rules
from heartline.common.errors import InputError
from heartline.common.findings import Finding, found
from heartline.common.text import listed
from heartline.processing.columns import KEYS
from heartline.processing.engine.shard import Shard, Table, quoted
from heartline.processing.features import row_sql
from heartline.processing.features.code_inputs import code_inputs
from heartline.processing.features.listed_inputs import (
    in_time_for,
    last_readings,
    listed_inputs,
    listed_readings,
    onsets,
    unpacked,
)
from heartline.processing.features.summaries import VALUE_SUMMARIES
from heartline.processing.features.table import with_subgroups
from heartline.processing.features.vocabulary import Term
from heartline.processing.records.event_types import EventTypes
from heartline.processing.records.ingest import Records
from heartline.processing.study import Study

_IN_WINDOWS = "|".join(["count", *(name for name, each in VALUE_SUMMARIES.items() if each.in_windows)])
_SUMMARY = re.compile(rf"days_since|count|{'|'.join(VALUE_SUMMARIES)}|(?:{_IN_WINDOWS})_(\d+(?:\.\d+)?)d")
# Exclusion has emptied a type's `inputs`, so its own name and its category are put back.
_NOT_EXCLUDED = """SELECT * REPLACE (false AS is_excluded, lower(code) AS code, list_transform(
        if(is_excluded, list_distinct([code, if(code LIKE 'icd10/%', code[:9], code)]), inputs), lambda x: lower(x))
        AS inputs)
    FROM types"""
# A measurement is one more name for the readings of all its codes.
_BY_MEASUREMENT = """FROM types UNION ALL
    SELECT * REPLACE (measurement AS code, [measurement] AS inputs) FROM types WHERE measurement IS NOT NULL"""


@dataclass(frozen=True)
class RowFacts:
    records: Records
    rows: Table  # see `index_rows`
    inputs: Table  # the listed ones, with a column for each condition
    events: Table  # see `input_events`
    study: Study

    def with_values(self, shard: Shard, table: Table, expressions: Sequence[row_sql.Expression]) -> Table:
        """The `table`, which has the inputs' keys, with a column for each expression."""
        if not expressions:
            return table
        keys = [key for key in KEYS if key in shard.columns(self.inputs)]
        facts = self._facts(shard, keys, row_sql.names_in(expressions))
        values = facts.select(keys)
        for each in expressions:
            own = facts
            # A score takes the latest reading, where the input of this name is the mean of the latest quarter's.
            for name in self.study.measurements if each.key.startswith("comparators.") else ():
                if f"{name}_last" in own.column_names:
                    place = own.column_names.index(f"{name}_last")
                    own = own.set_column(place, f"{name}_last", own[f"{name}:last"])
            values = values.append_column(each.column, row_sql.evaluate(each, own))
        return shard.make(f"FROM given LEFT JOIN found USING ({', '.join(keys)})", given=table, found=values)

    def _facts(self, shard: Shard, keys: list[str], names: set[str]) -> pa.Table:
        """The rows' keys and the named columns. A name that is none is left for the SQL to complain of."""
        types = shard.make(_NOT_EXCLUDED, types=self.records.types)
        inputs = self._with_excluded(shard, keys, names, types)
        facts = with_subgroups(shard, inputs, self.records.patients)
        columns = [quoted(name) for name in shard.columns(facts) if name.lower() in names or name in keys]
        facts = shard.view(f"SELECT {', '.join(columns)} FROM facts", facts=facts)
        of_codes = {name for name in names if ":" in name}
        of_codes |= {f"{name}:last" for name in self.study.measurements if f"{name}_last" in names}
        if not of_codes:
            return shard.arrow("FROM facts", facts=facts)
        summaries = self._summaries(shard, sorted(of_codes), shard.view(_BY_MEASUREMENT, types=types))
        by = ", ".join(keys)
        return shard.arrow(
            f"SELECT facts.*, COLUMNS(':') FROM facts JOIN summaries USING ({by})", facts=facts, summaries=summaries
        )

    def _with_excluded(self, shard: Shard, keys: list[str], names: set[str], types: Table) -> Table:
        """The inputs, in which those that `exclude` has blanked are made again from all the records."""
        study, records = self.study, self.records
        blanked = {
            column
            for measurement, concepts in shard.run(
                "SELECT DISTINCT measurement, concepts FROM types WHERE is_excluded", types=records.types
            )
            for column in (measurement, f"{measurement}_last", *(f"has_{each}" for each in concepts))
        }
        if not (wanted := sorted(blanked & names & {*shard.columns(self.inputs)})):
            return self.inputs
        readings = in_time_for(shard, self.rows, listed_readings(shard, records.events, types))
        rows = shard.view("SELECT patient, patient_id, index_date, cutoff FROM rows", rows=self.rows)
        rows = last_readings(shard, rows, readings)
        started = onsets(shard, records.events, types)
        whole = listed_inputs(
            shard, rows, records.patients, readings, started, keys=keys, names=[*study.measurements], study=study
        )
        whole = shard.view(f"SELECT {', '.join(unpacked(shard.columns(whole), study))} FROM whole", whole=whole)
        return shard.view(
            f"""SELECT inputs.* REPLACE ({", ".join(f"whole.{name} AS {name}" for name in wanted)})
            FROM inputs JOIN whole USING ({", ".join(keys)})""",
            inputs=self.inputs,
            whole=whole,
        )

    def _summaries(self, shard: Shard, names: list[str], types: Table) -> Table:
        """The rows with these inputs from codes, which need not be in the model's vocabulary."""
        parts = [_parts(name) for name in names]
        codes = sorted({code for code, _, _ in parts})
        rows = shard.make(
            """SELECT patient AS _patient, cutoff AS _cutoff, patient_id, index_date, cutoff AS index_time,
                (row_number() OVER (ORDER BY patient, cutoff) - 1)::INT AS row
            FROM rows""",
            rows=self.rows,
        )
        first_rows = shard.arrow("SELECT _patient AS patient, min(row) AS number FROM rows GROUP BY ALL", rows=rows)
        lines = pa.concat_tables(
            code_inputs(
                shard,
                rows,
                self.events,
                types,
                first_rows=first_rows,
                vocabulary=[Term(code, "", "", 0) for code in codes],
                windows_days=sorted({days for _, _, days in parts if days}),
            )
        )
        cells = []
        for name, (code, summary, _) in zip(names, parts, strict=True):
            # Through text, so that the single-precision 40.1 is 40.1 again.
            value = f"(any_value({quoted(summary)}) FILTER (term = {codes.index(code)}))::VARCHAR::DOUBLE"
            cells.append(f"{f'coalesce({value}, 0)' if summary.startswith('count') else value} AS {quoted(name)}")
        return shard.make(
            f"""SELECT patient_id, index_date, index_time, {", ".join(cells)}
            FROM rows LEFT JOIN lines USING (row) GROUP BY ALL""",
            rows=rows,
            lines=lines,
        )


def _parts(name: str) -> tuple[str, str, float | None]:
    """The code of an input, its summary, and the days of its window."""
    code, _, summary = name.rpartition(":")
    parsed = _SUMMARY.fullmatch(summary)
    if not parsed or (parsed[1] and not 0.001 <= float(parsed[1]) <= 36500):
        raise InputError(
            f'The study\'s SQL reads "{name}", but {summary} is no summary. Choose from days_since, count, '
            f"{listed(VALUE_SUMMARIES, 20)}, or one in a window, such as count_180d or mean_365d."
        )
    if not parsed[1]:
        return code, summary, None
    return code, f"{summary.rpartition('_')[0]}_{float(parsed[1]):g}d", float(parsed[1])


def on_absent_codes(types: EventTypes, study: Study) -> Iterator[Finding]:
    """A misspelt code would count as one that no patient has had."""
    known = {*study.measurements}
    for each in types.by_coding.values():
        known.update(name.lower() for name in (each.code or "", (each.code or "")[:9], *each.inputs))
    if absent := sorted({name.rpartition(":")[0] for name in row_sql.all_names(study) if ":" in name} - known):
        yield found(rules.SQL_CODES_ABSENT, codes=absent)
