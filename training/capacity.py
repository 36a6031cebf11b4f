"""Whether one machine can train on a feature table, found from its size before any work starts."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pyarrow import parquet

from heartline.processing.engine.memory import room_for_training
from heartline.processing.errors import InputError
from heartline.processing.output.code_table import CODE_INPUTS
from heartline.training.estimators.exposure import sample_sizes
from heartline.training.estimators.fitting import MOST_OUTCOME_ROWS

# Bytes, as measured: see docs/performance.md. A flag is a cell of a listed condition, and a line is a code of a row.
HELD_PER_CELL, HELD_PER_FLAG = 16, 1.2
FITTING_PER_CELL, FITTING_PER_FLAG, FITTING_PER_LINE = 12, 1.2, 250


@dataclass(frozen=True)
class Footprint:
    rows: int
    held: float  # bytes, throughout
    fitting: float  # more, for each model that is being fitted

    @classmethod
    def of(cls, features: Path, outcome_rows: int) -> Self:
        table, codes = parquet.read_metadata(features / "features.parquet"), features / CODE_INPUTS
        flags = table.num_rows * sum(name.startswith("has_") for name in table.schema.names)
        cells = table.num_rows * table.num_columns - flags
        # A model is fitted to a sample of the rows, and only their lines are read from the disk.
        share = min(1, sum(sample_sizes(outcome_rows, MOST_OUTCOME_ROWS)) / max(table.num_rows, 1))
        lines = share * parquet.read_metadata(codes).num_rows if codes.exists() else 0
        fitting = cells * FITTING_PER_CELL + flags * FITTING_PER_FLAG + lines * FITTING_PER_LINE
        return cls(table.num_rows, cells * HELD_PER_CELL + flags * HELD_PER_FLAG, fitting)


def fits_at_once(features: Path, outcome_rows: int) -> int:
    """How many models can be fitted side by side within the memory. Refuses the table if not even one can."""
    needs, room = Footprint.of(features, outcome_rows), room_for_training()
    if needs.held + needs.fitting > room:
        raise InputError(
            f"These {needs.rows:,} rows need about {(needs.held + needs.fitting) / 1e6:,.0f} MB of memory, and there "
            f"is room for {room / 1e6:,.0f} MB. Raise HEARTLINE_MEMORY_LIMIT if it is set, take a larger machine, or "
            "use --sample."
        )
    return int((room - needs.held) // max(needs.fitting, 1))
