"""The tables on which a user's step is run, and storing its results.

Trial 0 is the whole table. Each other trial holds some patients' rows up to an earlier date, and serves to test whether
the step uses future records.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from typing import Generic, TypeVar

import pyarrow as pa

from heartline.common.errors import InputError
from heartline.processing.columns import KEYS
from heartline.processing.engine.shard import Shard, Table, quoted
from heartline.processing.study.sections import Step

PATIENTS_IN_A_TRIAL = 2000
FIXED = ("taken_at", "measurement")  # the columns of a reading that a step may not change
_DAY = {"readings": "taken_at::DATE", "quarters": "index_date"}
_NEEDED = {"readings": ["value"], "quarters": ["age", "sex"]}
_NUMBER = r"BOOLEAN|U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)|\"?NULL\"?"
Others = TypeVar("Others")


@dataclass(frozen=True)
class Trials(Generic[Others]):
    others: Others  # the caller's other tables, which pass through untouched
    given: list[Table]
    made: list[Table | None]  # None where this shard had no rows to give, or got none back


def keys_of(step: Step, columns: Iterable[str]) -> list[str]:
    return ["patient_id", "reading"] if step.on == "readings" else [name for name in KEYS if name in columns]


def prepare(shard: Shard, state: tuple[Others, Table], step: Step, cuts: list[date]) -> Trials[Others]:
    """The whole table, and for each date in `cuts` a trial of up to 2,000 patients' rows until then."""
    others, whole = state
    earlier = [
        shard.make(
            f"""FROM whole WHERE {_DAY[step.on]} <= $cut AND patient_id IN (
                SELECT DISTINCT patient_id FROM whole WHERE hash(md5(patient_id)) % 4 <> {trial}
                ORDER BY md5(patient_id || '{trial}') LIMIT {PATIENTS_IN_A_TRIAL})""",
            whole=whole,
            cut=cut,
        )
        for trial, cut in enumerate(cuts, 1)
    ]
    return Trials(others, [whole, *earlier], [])


def store_result(shard: Shard, step: Step, given: Table, parts: Iterable[pa.Table]) -> Table | None:
    """Store the parts of a trial's result as one table, with numbers as doubles and text as VARCHAR."""
    made: Table | None = None
    before = shard.columns(given)
    for rows in parts:
        for name in (*keys_of(step, before), *_NEEDED[step.on]):
            if name not in rows.column_names:
                raise InputError(f"The step '{step.name}' must keep the column {name}.")
        if len({name.lower() for name in rows.column_names}) < rows.num_columns:
            raise InputError(f"The step '{step.name}' gives two columns of one name. To change one, use REPLACE.")
        raw = shard.make("FROM rows", rows=rows)
        # In pandas a column with no value has no type of its own, so it gets that of its other parts.
        empty = {name for name in rows.column_names if rows[name].null_count == len(rows)}
        known = {name: kind for name, kind in shard.columns(made).items() if name in empty} if made else {}
        cells = [f"{_typed(step, n, kind, before)} AS {quoted(n)}" for n, kind in (shard.columns(raw) | known).items()]
        part = shard.make(f"SELECT {', '.join(cells)} FROM raw", raw=raw)
        if made and list(shard.columns(part).items()) != list(shard.columns(made).items()):
            raise unsteady_columns(step)
        if made:
            shard.run(f"INSERT INTO {made.name} FROM part", part=part)
            shard.drop(part)
        shard.drop(raw)
        made = made or part
    return made


def _typed(step: Step, name: str, kind: str, given: dict[str, str]) -> str:
    if name in keys_of(step, given) or (step.on == "readings" and name in FIXED):
        return f"try_cast({quoted(name)} AS {given[name]})"
    is_text = kind.startswith(("VARCHAR", "ENUM")) or (given.get(name) == "VARCHAR" and "NULL" in kind)
    if is_text and step.on == "quarters" and given.get(name, "VARCHAR") == "VARCHAR":
        return f"{quoted(name)}::VARCHAR"
    if re.fullmatch(_NUMBER, kind):
        return f"CASE WHEN abs({quoted(name)}::DOUBLE) < 1e20 THEN {quoted(name)}::DOUBLE END"  # not NaN or infinite
    allowed = "numbers" if step.on == "readings" or name in given else "numbers or text (a date is never a model input)"
    raise InputError(f"The step '{step.name}' gives the column {name} as {kind}. It must hold {allowed}.")


def unsteady_columns(step: Step) -> InputError:
    return InputError(f"The step '{step.name}' is refused: its columns depend on the rows that it is given.")
