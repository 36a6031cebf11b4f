"""Inputs from every code of the vocabulary: a line for each row and each code that its patient has had so far."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from heartline.common.threads import in_turn
from heartline.processing.engine.shard import Shard, Table
from heartline.processing.features.summaries import summarise
from heartline.processing.features.vocabulary import Term
from heartline.processing.readers.arrays import Arrays, as_numpy, whole_patients
from heartline.processing.records.known_times import KNOWN_TO_INPUTS

EVENTS_AT_A_TIME, ROWS_AT_A_TIME = 50_000, 4096


def code_inputs(
    shard: Shard,
    rows: Table,
    events: Table,
    types: Table,
    *,
    first_rows: pa.Table,
    vocabulary: Sequence[Term],
    windows_days: Sequence[float],
) -> Iterator[pa.Table]:
    """The lines in order and in parts: `row`, `term` (a position in the vocabulary) and the summaries.

    `events` are the `input_events`.
    `first_rows` gives each `patient` a `number`: the position of their first row in the table of all the shards.
    """
    terms = shard.make_from({"term": "INTEGER", "code": "VARCHAR"}, [(n, t.code) for n, t in enumerate(vocabulary)])
    numbered = shard.make(
        """SELECT patient, number, _cutoff AS cutoff,
            (number + row_number() OVER (PARTITION BY number ORDER BY _cutoff) - 1)::INT AS row
        FROM rows JOIN first_rows ON patient = _patient WHERE $has_codes""",
        rows=rows,
        first_rows=first_rows,
        has_codes=bool(vocabulary),
    )
    asked = shard.arrow("SELECT row, number, epoch_us(cutoff) AS cutoff FROM numbered ORDER BY row", numbered=numbered)
    # A group has no values, since its codes' may be in different units.
    # The greatest value comes last among readings of one moment, whatever their order in the files.
    known = shard.parts(
        f"""SELECT number, term, epoch_us({KNOWN_TO_INPUTS}) AS known,
            coalesce(if(is_group, NULL, value), 'nan') AS value
        FROM events JOIN (SELECT patient, number, max(cutoff) AS last_cutoff FROM numbered GROUP BY ALL) USING (patient)
            JOIN (SELECT type_id, delay_days, term, input IS DISTINCT FROM own.code AS is_group
                FROM (SELECT *, unnest(inputs) AS input FROM types) own JOIN terms ON terms.code = input)
                USING (type_id)
        WHERE {KNOWN_TO_INPUTS} <= last_cutoff ORDER BY 1, 2, 3, -if(is_group, NULL, events.value) DESC""",
        EVENTS_AT_A_TIME,
        events=events,
        numbered=numbered,
        types=types,
        terms=terms,
    )
    batches = _batches(as_numpy(asked), whole_patients(known))
    return in_turn((partial(summarise, *batch, windows_days) for batch in batches), shard.threads)


def _batches(rows: Arrays, parts: Iterable[Arrays]) -> Iterator[tuple[Arrays, Arrays]]:
    """Some rows with their patients' events. A patient may have thousands of rows, so both are bounded."""
    for events in parts:
        own = _of_patients(rows, events["number"])
        for first in range(0, len(own["row"]) or 1, ROWS_AT_A_TIME):
            some = {name: values[first : first + ROWS_AT_A_TIME] for name, values in own.items()}
            yield some, _of_patients(events, some["number"])


def _of_patients(columns: Arrays, numbers: np.ndarray) -> Arrays:
    """The part from the first of these patients to the last."""
    first, end = np.searchsorted(columns["number"], [numbers[0], numbers[-1] + 1]) if len(numbers) else (0, 0)
    return {name: values[first:end] for name, values in columns.items()}
