"""Running one of the user's steps, and checking that it leaks nothing from the future or from other patients.

The step runs on the whole table, and again in a few trials, each on some patients' rows up to an earlier date. If a row
differs between the two, the step has used later records or other patients, as no score in a clinic could.
"""

import math
import re
from dataclasses import replace
from datetime import date, timedelta
from functools import partial

from heartline.common.errors import InputError
from heartline.processing.columns import is_input
from heartline.processing.custom.languages import run_pandas, run_sql
from heartline.processing.custom.trials import FIXED, Others, Trials, keys_of, prepare, store_result, unsteady_columns
from heartline.processing.engine.shard import Shard, Table, quoted
from heartline.processing.engine.shards import Shards
from heartline.processing.study import Study
from heartline.processing.study.sections import Step

ROWS_AT_A_TIME = 500_000


def run_step(
    shards: Shards[tuple[Others, Table]], step: Step, study: Study, days: list[date]
) -> Shards[tuple[Others, Table]]:
    """Replace each shard's table with what the step makes of it. `days` are those that have records."""
    cuts = _cuts(days)
    trials = shards.map(partial(prepare, step=step, cuts=cuts))
    if step.pyspark:
        from heartline.processing.custom.pyspark_step import run_pyspark_step

        trials = run_pyspark_step(trials, step, len(cuts) + 1)
    else:
        trials = trials.map(partial(_apply, step=step)).persist()
    found = trials.collect(lambda shard, state: shard.columns(state.made[0]) if state.made[0] else {})
    made = [columns for columns in found if columns]
    if any(list(columns) != list(made[0]) for columns in made):
        raise unsteady_columns(step)
    # A column of text may have its only values in one shard.
    texts = {name: kind for columns in made for name, kind in columns.items() if kind == "VARCHAR"}
    return trials.map(partial(_accept, step=step, study=study, cuts=cuts, columns=made[0] | texts if made else None))


def _cuts(days: list[date]) -> list[date]:
    """The dates at which the trials end: up to three quarters' last days, spread over the records."""
    ends = sorted({(date(day.year, day.month - (day.month - 1) % 3, 1) + timedelta(93)).replace(day=1) for day in days})
    return sorted({ends[(len(ends) - 1) * n // 4] - timedelta(1) for n in (1, 2, 3)})


def _apply(shard: Shard, trials: Trials[Others], step: Step) -> Trials[Others]:
    run = run_sql if step.sql else run_pandas

    def result(given: Table) -> Table | None:
        parts = math.ceil(shard.size(given) / ROWS_AT_A_TIME)
        order = ", ".join(keys_of(step, shard.columns(given)))
        query = f"FROM given WHERE hash(patient_id, 1) % {parts} = $part ORDER BY {order}"
        return store_result(
            shard, step, given, (run(step, shard.arrow(query, given=given, part=n)) for n in range(parts))
        )

    return replace(trials, made=[result(given) for given in trials.given])


def _accept(
    shard: Shard, trials: Trials[Others], step: Step, study: Study, cuts: list[date], columns: dict[str, str] | None
) -> tuple[Others, Table]:
    """Check the step's result and its trials, and return the result."""
    given = shard.columns(trials.given[0])
    columns = columns or given

    def uniform(made: Table | None) -> Table:
        if made and list(shard.columns(made)) != list(columns):
            raise unsteady_columns(step)
        cells = [
            f"try_cast({quoted(name) if made else 'NULL'} AS {kind}) AS {quoted(name)}"
            for name, kind in columns.items()
        ]
        return shard.make(f"SELECT {', '.join(cells)} {'FROM made' if made else 'LIMIT 0'}", made=made)

    whole, *earlier = map(uniform, trials.made)
    _check_names(step, study, [name for name in columns if name not in given])
    fixed = [name for name in FIXED if name in columns] if step.on == "readings" else []
    key = ", ".join([*keys_of(step, given), *fixed])
    added = f"(SELECT {key} FROM made EXCEPT ALL SELECT {key} FROM given) LIMIT 1"
    if shard.run(added, made=whole, given=trials.given[0]):
        raise InputError(f"The step '{step.name}' adds or repeats rows, or changes {key}. It may only drop rows.")
    for cut, rows, made in zip(cuts, trials.given[1:], earlier, strict=True):
        _check_trial(shard, step, cut, whole, rows, made)
    return trials.others, whole


def _check_names(step: Step, study: Study, new: list[str]) -> None:
    taken = {"last_reading", "quarter_end"}
    if step.on == "readings":
        taken |= {"age", "sex", *study.measurements}
    for name in new:
        is_derived = step.on == "readings" and re.search("^has_|_last$", name.lower())
        if name.lower() in taken or not is_input(name.lower()) or is_derived or not re.fullmatch(r"[A-Za-z]\w*", name):
            raise InputError(f"The step '{step.name}' cannot call a column '{name}'. Give it another, plain name.")


def _check_trial(shard: Shard, step: Step, cut: date, whole: Table, given: Table, made: Table) -> None:
    columns = shard.columns(whole)
    key = ", ".join(keys_of(step, columns))
    # Compared in single precision, since the order of a sum can change its last digits.
    narrowed = {name: f"{quoted(name)}::FLOAT" if kind == "DOUBLE" else quoted(name) for name, kind in columns.items()}

    def differs(cells: str) -> bool:
        first, second = f"SELECT {cells} FROM whole SEMI JOIN given USING ({key})", f"SELECT {cells} FROM made"
        query = f"(({first} EXCEPT ALL {second}) UNION ALL ({second} EXCEPT ALL {first})) LIMIT 1"
        return bool(shard.run(query, whole=whole, given=given, made=made))

    if differs(", ".join(narrowed.values())):
        changed = next((name for name, cell in narrowed.items() if differs(f"{key}, {cell}")), "")
        what = "it keeps other rows" if differs(key) else f"the column {changed} changes"
        raise InputError(
            f"The step '{step.name}' is refused: run again on some patients' records up to {cut}, {what}. A row may "
            "depend only on that patient's records up to its own date."
        )
